package policy

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func directory(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestDirectoryIsOnePolicy(t *testing.T) {
	const (
		head   = "ipv6_prefix: 64\nrules:\n  - {name: a, by: user, limit: 1/s}\n"
		second = "  - {name: b, replaces: a, limit: 2/s}\n"
		tail   = "attributes: {user: {}}\n"
	)
	// As Kubernetes mounts a ConfigMap: links through ..data into a dated directory.
	dir := directory(t, map[string]string{
		"..2027_01_01/10.yaml": head,
		"..2027_01_01/20.YML":  "ipv6_prefix: 64\nrules:\n" + second + tail,
		".#10.yaml":            "[", "notes.txt": "[", "old.yaml/x.yaml": "[",
	})
	for link, target := range map[string]string{"..data": "..2027_01_01", "10.yaml": "..data/10.yaml", "20.YML": "..data/20.YML"} {
		if err := os.Symlink(target, filepath.Join(dir, link)); err != nil {
			t.Fatal(err)
		}
	}
	p, err := Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	if len(p.Files) != 2 || p.Rules[1].Position.File != p.Files[1] || p.Rules[1].Replaces[0] != p.Rules[0] {
		t.Errorf("got files %v and rules %v", p.Files, p.Rules)
	}
	if one := mustParse(t, head+second+tail); p.Version != one.Version {
		t.Errorf("the version is %s, but %s for the same policy in one file", p.Version, one.Version)
	}
}

func TestDirectoryErrors(t *testing.T) {
	const rule = "rules: {name: a, limit: 1/s}\n"
	padding := "#" + strings.Repeat("x", 3<<20)
	for want, files := range map[string]map[string]string{
		"holds no .yaml or .yml file":                                    {".hidden.yaml": rule},
		"a.yaml:1:1: the policy is empty":                                {"a.yaml": "", "b.yaml": "# soon\n"},
		`b.yaml:1:15: rule "a": the name is already used at a.yaml:1:15`: {"a.yaml": rule, "b.yaml": rule},
		`b.yaml:1:9: list "x": the name is already declared at a.yaml`:   {"a.yaml": rule + "lists: {x: y}", "b.yaml": "lists: {x: z}"},
		"b.yaml:1:10: headers has another value at a.yaml:2:10":          {"a.yaml": rule + "headers: ietf", "b.yaml": "headers: none"},
		"b.yaml:1:1: the file is empty":                                  {"a.yaml": rule, "b.yaml": "# soon\n"},
		"b.yaml:2:1: nothing follows rules":                              {"a.yaml": rule, "b.yaml": "headers: ietf\nrules:\n"},
		"trusted_proxies has another value":                              {"a.yaml": rule + "trusted_proxies: []", "b.yaml": "trusted_proxies: 10.0.0.1"},
		"larger than 4 MiB":                                              {"a.yaml": rule + padding, "b.yaml": padding},
	} {
		t.Chdir(directory(t, files))
		_, err := Load(".")
		if _, ok := errors.AsType[Problems](err); !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestUnreadableIsNotInvalid(t *testing.T) {
	_, err := Load(filepath.Join(t.TempDir(), "absent.yaml"))
	if _, invalid := errors.AsType[Problems](err); invalid || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestVersionFollowsContent(t *testing.T) {
	text := readFile(t, "testdata/full.yaml")
	want := mustParse(t, text).Version
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	for name, variant := range map[string]string{
		"CRLF":            strings.ReplaceAll(text, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(text, "\n", "\r"),
		"BOM":             "\ufeff" + text,
		"UTF-16":          utf16,
		"trailing spaces": strings.ReplaceAll(text, "\n", " \t\n"),
		"markers":         "%YAML 1.2\n---\n" + text + "...\n# end\n",
		"comments":        strings.ReplaceAll(text, "\n\n", "\n\t# note\n"),
		"capital keys":    strings.ReplaceAll(text, "limit:", "Limit:"),
	} {
		if got := mustParse(t, variant).Version; got != want {
			t.Errorf("%s: the version is %s, want %s", name, got, want)
		}
	}
	for from, to := range map[string]string{"500/1m": "501/1m", "007": "7", "10.0.0.0/8": "10.0.0.0/9", "/-/health": "/health", "ietf, ": ""} {
		if mustParse(t, strings.Replace(text, from, to, 1)).Version == want {
			t.Errorf("changing %s to %s keeps the version", from, to)
		}
	}
}
