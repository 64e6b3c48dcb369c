// Package imports holds the tree to the table of folders in docs/architecture.md.
package imports

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/weir/weir"

// A list is patterns between spaces. A pattern is a package, ours without the
// module's path, and may end in /... for all below it too.
const (
	helpers = " internal/cidr internal/cond internal/credential internal/endpoint internal/normal internal/suggest internal/watch internal/yamlfile "
	engine  = " . quota store store/memory rate seats policy " + helpers
	replies = " internal/ending internal/problem "
	public  = engine + " store/redis retry/... capacity weirhttp weirgrpc weirotel "

	cel   = " cel.dev/... "
	grpc  = " google.golang.org/grpc/... "
	redis = " github.com/valkey-io/... "
)

// table says what of ours a package may import. The first row that names it applies.
var table = []struct{ packages, mayImport string }{
	{"quota seats", ""},
	{helpers, helpers},
	{"store", "quota"},
	{"store/...", "quota store store/memory store/internal/..."},
	{"rate", "quota store store/memory"},
	{"retry/... capacity", "quota rate retry internal/endpoint"},
	{"policy", "quota seats" + helpers},
	{".", engine},
	{"weirhttp weirgrpc weirotel" + replies, engine + replies},
	{"internal/...", public + "internal/..."},
	{"cmd/weir e2e/... examples/... deploy/...", public + "internal/..."},
}

// weights says what a package must not bring into a program, by any path.
var weights = []struct{ packages, mustNotLink string }{
	{"quota store store/memory rate seats retry retry/retryhttp capacity", cel + grpc + redis},
	{"store/redis", cel + grpc},
	{"retry/retrygrpc", cel + redis},
	{". policy weirhttp", grpc + redis},
	{"weirgrpc", redis},
	{"cmd/weir", "internal/testbed internal/redistest store/storetest"},
}

func lists(list, name string) bool {
	return slices.ContainsFunc(strings.Fields(list), func(pattern string) bool {
		top, below := strings.CutSuffix(pattern, "/...")
		return name == top || below && strings.HasPrefix(name, top+"/")
	})
}

type graph map[string]struct{ imports, links []string }

// readGraph has our packages, without their tests.
func readGraph(t *testing.T) graph {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", "list", "-buildvcs=false", "-f", `{{.Dir}}|{{.ImportPath}} |{{join .Imports " "}} |{{join .Deps " "}} `, module+"/...")
	cmd.Stderr = t.Output()
	output, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	g, short := graph{}, strings.NewReplacer(module+"/", "", module+" ", ". ")
	for line := range strings.Lines(string(output)) {
		dir, rest, _ := strings.Cut(line, "|")
		// Reading the directory makes a change to it void the cached result.
		if _, err := os.ReadDir(dir); err != nil {
			t.Fatal(err)
		}
		if fields := strings.Split(short.Replace(rest), "|"); !strings.Contains(fields[0], "node_modules/") {
			g[strings.TrimSpace(fields[0])] = struct{ imports, links []string }{strings.Fields(fields[1]), strings.Fields(fields[2])}
		}
	}
	return g
}

func TestImportsPointOneWay(t *testing.T) {
	g := readGraph(t)
	for name, p := range g {
		i := slices.IndexFunc(table, func(row struct{ packages, mayImport string }) bool { return lists(row.packages, name) })
		if i < 0 {
			t.Errorf("%s has no row; add one here and in docs/architecture.md", name)
			continue
		}
		for _, imported := range p.imports {
			_, ours := g[imported]
			host, _, _ := strings.Cut(imported, "/")
			if ours && !lists(table[i].mayImport, imported) || table[i].mayImport == "" && strings.Contains(host, ".") {
				t.Errorf("%s may not import %s", name, imported)
			}
		}
	}
}

func TestPackagesLinkOnlyWhatTheyNeed(t *testing.T) {
	g := readGraph(t)
	find := func(name, list string) int {
		p, ok := g[name]
		if !ok {
			t.Fatalf("there is no package %s", name)
		}
		return slices.IndexFunc(p.links, func(linked string) bool { return lists(list, linked) })
	}
	for _, heavy := range []string{cel, grpc, redis} {
		if find("cmd/weir", heavy) < 0 {
			t.Errorf("the program does not link%sso that pattern is out of date", heavy)
		}
	}
	for _, row := range weights {
		for name := range strings.FieldsSeq(row.packages) {
			if i := find(name, row.mustNotLink); i >= 0 {
				t.Errorf("%s links %s", name, g[name].links[i])
			}
		}
	}
}
