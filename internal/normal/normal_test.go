package normal_test

import (
	"strings"
	"testing"

	"github.com/weir/weir/internal/normal"
)

var paths = map[string]string{
	"/":                          "/",
	"?x=1":                       "/",
	"/É/B\xff":                   "/É/B\xff",
	"/a/b":                       "/a/b",
	"a/b":                        "/a/b",
	"/a//b/./":                   "/a/b",
	"/../../a":                   "/a",
	"/a/.well-known":             "/a/.well-known",
	"/a?b/../c#d":                "/a",
	"/%61%2e%20b":                "/a. b",
	"/%2561":                     "/%2561",
	"/100%":                      "/100%25",
	"/%%36%31":                   "/%2561",
	"/a%0ab%3f":                  "/a%0Ab%3F",
	"/projects/group%2fname/x":   "/projects/group%2Fname/x",
	"/a/%2e%2e/b":                "/b",
	"/a/..%2Fb":                  "/a/..%2Fb",
	"https://example.com//a?b=/": "/a",
	"/go/https://example.com/a":  "/go/https:/example.com/a",
}

func TestPath(t *testing.T) {
	for target, want := range paths {
		if got := normal.Path(target); got != want {
			t.Errorf("Path(%q) = %q, want %q", target, got, want)
		}
	}
}

func FuzzPath(f *testing.F) {
	for target := range paths {
		f.Add(target)
	}
	f.Fuzz(func(t *testing.T, target string) {
		first, others, lower := normal.Paths(target, func(path string) int { return len(path) / 2 })
		if want := normal.Lower(first); lower && want != first || string(normal.AppendLower(nil, first)) != want {
			t.Errorf("%q in lower case is %q", first, want)
		}
		for _, got := range append(others, first) {
			if got[0] != '/' || strings.Contains(got, "//") || strings.Contains(got+"/", "/../") || normal.Path(got) != got {
				t.Errorf("%q is read as %q, which is not normal", target, got)
			}
		}
	})
}

func TestHost(t *testing.T) {
	for host, want := range map[string]string{
		"Example.COM": "example.com", "example.com.:8080": "example.com", "[::1]:80": "[::1]", "[::1]": "[::1]", "::1": "::1", ":80": "",
	} {
		if got := normal.Host(host); got != want {
			t.Errorf("Host(%q) = %q, want %q", host, got, want)
		}
	}
}

func TestAddress(t *testing.T) {
	for text, want := range map[string]string{
		" 192.0.2.1:80 ": "192.0.2.1", "[2001:DB8:0::1]:80": "2001:db8::1", "fe80::1%eth0": "fe80::1", "::ffff:c000:201": "192.0.2.1",
		"": "", "@": "", "unknown": "", "192.0.2.01": "", "192.0.2.0/24": "",
	} {
		if addr, got := normal.Address(text); got != want || addr.IsValid() != (want != "") {
			t.Errorf("Address(%q) = %v, %q; want %q", text, addr, got, want)
		}
	}
}

func TestCookie(t *testing.T) {
	for header, want := range map[string]string{
		"id=ann; id=bob": "ann|bob", "a=1\nb=2;id = ann ": "ann", `id="ann"`: "ann", "id=; id; id=ann": "ann", "id=YQ==": "YQ==",
		"id=clé": "clé", "id=a\xffb": "a\xffb", `id={"n":"a\b"}`: `{"n":"a\b"}`, `id="`: `"`,
		strings.Repeat("a=1; ", 5000) + "id=ann": "ann", "ID=ann; xid=ann; a=id=ann": "", "": "",
	} {
		if got := strings.Join(normal.AppendCookie(nil, strings.Split(header, "\n"), "id"), "|"); got != want {
			t.Errorf("Cookie(%.40q) = %q, want %q", header, got, want)
		}
	}
}

func TestLower(t *testing.T) {
	for text, want := range map[string]string{"@AZ[": "@az[", "AÉ\uFFFDB": "aé\uFFFDb", "A\xffB\xc3": "a\xffb\xc3", "İA": "ia"} {
		if got, appended := normal.Lower(text), normal.AppendLower([]byte("X"), text); got != want || string(appended) != "X"+want {
			t.Errorf("%q is lowered to %q and %q, want %q", text, got, appended, want)
		}
	}
}
