package envoyconfig

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/testbed"
)

func compile(text string) (*Config, error) {
	c := newCompiler(Source{})
	c.file("f", []byte(text))
	return c.finish()
}

const head = "domain: d\ndescriptors:\n"

func limited(fields string) string { return head + "- key: k\n  rate_limit: {" + fields + "}" }

func TestErrors(t *testing.T) {
	for text, want := range map[string]string{
		"":                                  "f:1:1: the file is empty",
		"descriptors: []":                   "f:1:1: the file has no domain",
		"domain: [d":                        "not valid YAML",
		"- a":                               "f:1:1: there should be keys",
		"domain: d\ndescriptors: {key: k}":  "f:2:14: descriptors takes a list",
		head + "- {key: k, vlaue: v}":       `f:3:12: unknown key "vlaue"; did you mean "value"?`,
		head + "- {key: k, Key: l}":         `f:3:12: the key "key" is given twice`,
		head + "- {value: v}":               "f:3:3: this descriptor has no key",
		head + "- {key: k, value: [v]}":     "value takes a single value",
		head + "- key: k\n- key: k":         "f:4:3: a descriptor with this key and value is already at f:3:3",
		head + "- {key: k, burst: 1}":       "burst does not belong here; it goes inside rate_limit",
		head + "- {key: k, quota_mode: 2}":  "quota_mode takes true or false",
		head + "- {key: k, metadata: text}": "metadata takes keys",

		head + "- {key: k, value: v, share_threshold: true}": "f:3:39: share_threshold needs a value with a *",

		limited(""):                                                            "has no unit",
		limited("unit: mins"):                                                  `f:4:22: unknown unit "mins"`,
		limited("unit: unknown"):                                               "unknown unit",
		limited("unit: day, unlimited: true"):                                  "an unlimited rate_limit has no unit",
		limited("unit: day, requests_per_unit: -1"):                            "from 0 to 4294967295",
		limited("unit: day, requests_per_unit: 4294967296"):                    "from 0 to 4294967295",
		limited("unit: day, replaces: [a]"):                                    `such as "name: ..."`,
		limited("unit: day, replaces: [{name: ''}]"):                           "has no name",
		limited("unit: day, name: a, replaces: [{name: a}]"):                   "cannot replace itself",
		limited("unit: day, period: 1d"):                                       "keep one",
		limited("period: 5"):                                                   "is not a period",
		limited("unit: day, burst: 0"):                                         "at least 1",
		limited("unit: day, algorithm: leaky"):                                 "unknown algorithm",
		limited("unit: day, burst: 1, algorithm: fixed_window"):                "has no burst",
		limited("unit: day, requests_per_unit: 99999, algorithm: sliding_log"): "at most 10000",
	} {
		if _, err := compile(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestWhatLoads(t *testing.T) {
	const five = "unit: day, requests_per_unit: 5"
	for text, want := range map[string]string{
		limited(five + ", shadow_mode: true"):                          "d.k 5/1d false f:4:49: shadow_mode has no effect here; it goes in a descriptor",
		limited(five) + "\n  name: n":                                  "d.k 5/1d false f:5:3: name has no effect here; it goes inside rate_limit",
		limited("unit: day"):                                           "d.k 0/1d false f:4:15: there is no requests_per_unit",
		limited("unit: day, requests_per_unit: 010"):                   "d.k 8/1d false f:4:46: a leading zero",
		limited("unit: Week, requests_per_unit: 1_000"):                "d.k 1000/1w false .",
		limited("unlimited: yes, requests_per_unit: 5"):                "d.k unlimited false .",
		limited(five) + "\n  value: 007\n  shadow_mode: On":            "d.k_007 5/1d true .",
		limited(five) + "\n  value: null\n  descriptors:\n  metadata:": "d.k 5/1d false .",

		"\ufeff---\r\n" + strings.ReplaceAll(limited(five), "\n", "\r\n\r\n"):                "d.k 5/1d false .",
		head + "- {key: k, rate_limit: &r {" + five + "}}\n- {key: l, rate_limit: {<<: *r}}": "d.k 5/1d false .",
	} {
		c, err := compile(text)
		if err != nil {
			t.Errorf("%q: %v", text, err)
			continue
		}
		r := c.Rules[0]
		if got := fmt.Sprintf("%s %s %v %s.", r.Name, r.Quota, r.Shadow, c.Warnings); !strings.HasPrefix(got, want) {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

// link makes or swaps a symbolic link in one step.
func link(t *testing.T, target, path string) {
	t.Helper()
	if err := os.Symlink(target, path+"~"); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(path+"~", path); err != nil {
		t.Fatal(err)
	}
}

func TestWhichFilesAreRead(t *testing.T) {
	root := t.TempDir()
	dir := filepath.Join(root, "config")
	for path, key := range map[string]string{
		"config/a.yaml": "a", "config/deep/er/b": "b", "config/.c": "c", "config/.d/d": "d", "config/..2027/e.yaml": "e", "config.yaml": "f", "other.yaml": "g",
	} {
		testbed.WriteFile(t, filepath.Join(root, path), head+rule("key: "+key, 1))
	}
	link(t, "..2027", filepath.Join(dir, "..data"))
	link(t, "..data/e.yaml", filepath.Join(dir, "e.yaml"))
	link(t, "gone", filepath.Join(dir, "dangling"))
	link(t, ".", filepath.Join(dir, "loop"))
	for source, want := range map[Source]string{
		{Dir: dir, Merge: true}: "d.c d.d d.a d.b d.e ",
		{Dir: dir, Merge: true, IgnoreDotFiles: true, Beside: true}: "d.a d.b d.e d.f ",
		{Dir: filepath.Join(root, "other"), Beside: true}:           "d.g ",
		{Dir: filepath.Join(root, "other.yaml")}:                    "d.g ",
		{Dir: filepath.Join(root, "absent"), Beside: true}:          "no such file",
		{Dir: dir}: "or set MERGE_DOMAIN_CONFIG=true",
	} {
		c, err := Load(source)
		if err != nil {
			if !strings.Contains(err.Error(), want) {
				t.Errorf("%+v: %v", source, err)
			}
			continue
		}
		var got string
		for _, r := range c.Rules {
			got += r.Name + " "
		}
		if got != want {
			t.Errorf("%+v: got %q, want %q", source, got, want)
		}
	}
}

func TestWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, root := start(t, Options{}, plain), t.TempDir()
		current := filepath.Join(root, "current")
		release := func(name, text string) {
			r.file = filepath.Join(root, name, "config", "deep", "d.yaml")
			r.write(text)
			link(t, name, current)
		}
		release("1", plain)
		var err error
		if r.Judge, err = Open(Options{Source: Source{Dir: filepath.Join(current, "config")}}, r, slog.New(slog.DiscardHandler)); err != nil {
			t.Fatal(err)
		}
		go r.Watch(t.Context())
		r.play("a=1 +4 -> yes 6/10")

		release("2", strings.Replace(plain, "10", "20", 1))
		time.Sleep(time.Second)
		r.play("a=1 -> yes 15/20")

		r.write(rule("key: a", 30) + "- oops")
		time.Sleep(time.Minute)
		r.play("a=1 -> yes 14/20")
		if s, _ := r.stats(); s.ReloadFailures != 1 || s.ReloadError == nil {
			t.Errorf("got %+v", s)
		}

		r.write(rule("key: a", 30))
		time.Sleep(time.Second)
		r.play("a=1 | b=1 -> yes 13/20 1/2")
		time.Sleep(dropDelay)
		r.play("a=1 | b=1 -> yes 22/30 -")
	})
}
