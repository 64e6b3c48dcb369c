package policy_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/policy"
)

// loadBeside loads a policy that has a file named f beside it.
func loadBeside(t *testing.T, text, file string) (*policy.Policy, error) {
	dir := t.TempDir()
	for name, content := range map[string]string{"weir.yaml": text + "\nrules: []", "f": file} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return policy.Load(dir)
}

func TestListFilesAsPeopleSaveThem(t *testing.T) {
	const use = "\nblock: [{name: b, when: domain in l}]"
	want, err := loadBeside(t, `lists: {l: [ann, "b, c", "d#e"]}`+use, "")
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range []string{
		"ann\n\"b, c\"\nd#e\n",
		"\ufeffann\r\n\r\n\"b, c\"\r\nd#e",
		"\ufeffann\r\n\ufeff\"b, c\"\r\nd#e",
		"# users\r  ann  # since May\r\"b, c\" # two\rd#e\r",
		"ann;;\n;;\n\"b, c\";;\n\"d#e\",\n",
	} {
		if got, err := loadBeside(t, "lists: {l: {file: f}}"+use, file); err != nil || got.Version != want.Version {
			t.Errorf("%q is not the same list (error %v)", file, err)
		}
	}
}

func TestIdentityProblems(t *testing.T) {
	const issuer = "jwt: {issuer: a, audience: b, "
	for _, c := range []struct{ text, file, want string }{
		{"lists: {l: {file: f}}", "ann\nbob,gold\n", "f:2:1: list \"l\": the line has a comma"},
		{"lists: {l: {file: f}}", "j\xfcrgen", "not UTF-8"},
		{"lists: {l: {file: f}}", "\n", "is empty, as if it were cut short"},
		{"lists: {l: {file: f}}\nblock: [{name: b, when: ip in l}]", "# bad\n192.0.2.1\n\n192.0.2.256\n", `f:4:1: list "l": "192.0.2.256" is not an IP address`},
		{"lists: {l: {values: [10.0.0.0/8], file: f}}\nfacts: {near: ip.inRange(l)}", "one\ntwo\n", `f:1:1: list "l": "one"`},
		{"lists: {l: {values: [junk], file: f}}\nfacts: {near: ip.inRange(l)}", "192.0.2.1", `in list l: "junk"`},
		{"ticket_lifetime: 1m", "", "at least 3m"},
		{"lists: {l: {file: g}}", "", "no such file"},
		{"exempt: [{name: e, header: X-Bypass}]", "", "any client can send a header"},
		{"exempt: [{name: e, header: X-Bypass, secret_env: NOT_SET_ANYWHERE}]", "", "NOT_SET_ANYWHERE is empty or not set"},
		{"exempt: [{name: e, header: X-Bypass, secret_file: f}]", "hunter2", "short enough to guess"},
		{"exempt: [{name: e, when: path == '/', until: 01/02/2027}]", "", "the year first"},
		{"exempt: [{name: e, when: path == '/', until: 2027-01-02 10:00}]", "", "with its zone"},
		{"exempt: [{name: e, when: path == '/', until: 2020/1/2}]", "", "until has passed"},
		{"exempt: [{name: e, when: ip == '192.0.2.1'}]", "", "give them a higher limit"},
		{"attributes: {u: {jwt: sub}}", "", "no issuer's tokens are believed"},
		{"jwt: {issuer: a, key: f}", "", "there is no audience"},
		{issuer + "key: f, jwks: f}", "", "in one way"},
		{issuer + "key: f}", "junk", "no PEM public key"},
		{issuer + "jwks: f}", `{"keys": [{"kty": "oct", "k": "c2VjcmV0"}]}`, "no public signing key"},
		{issuer + "jwks: 'http://example.com/keys'}", "", "use https"},
		{issuer + "secret_file: f}\nattributes: {u: [{jwt: sub}, {header: X-User}]}\nexempt: [{name: e, when: u == 'a'}]", "0123456789abcdef", "could exempt itself"},
		{"lists: {l: [a]}\nattributes: {u: {header: X-Plan, one_of: l}}\nexempt: [{name: e, when: u == 'a'}]", "", "could exempt itself"},
	} {
		p, err := loadBeside(t, c.text, c.file)
		if err == nil {
			err = p.Warnings
		}
		if !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s\ngot %v\nwant %q", c.text, err, c.want)
		}
	}
}

func TestEntriesCanBeAddedWhileALinkedFileIsBroken(t *testing.T) {
	p, err := loadBeside(t, "lists: {l: {file: f}}\nblock: [{name: b, when: ip in l}]", "192.0.2.1")
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(p.Linked[0], []byte("192.0."), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := p.With("control", []byte("rules: [{name: r, limit: 1/1m}]")); err != nil {
		t.Error(err)
	}
}
