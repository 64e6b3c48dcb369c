// Package install gets Weir as its users do, from a git repository outside the checkout.
package install

import (
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	_ "github.com/weir/weir/internal/cli" // A change to the program must void cached results.
	"github.com/weir/weir/internal/testbed"
)

const (
	module  = "github.com/weir/weir"
	version = "v0.0.1-test"

	policy = "rules: [{name: everyone, by: [ip], limit: 2/1d}]"
)

// shell runs commands with these variables added.
type shell []string

func (s shell) run(t *testing.T, dir string, command ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	var problems strings.Builder
	cmd.Dir, cmd.Stderr = dir, &problems
	cmd.Env = append(cmd.Environ(), s...)
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, output, &problems)
	}
	return strings.TrimSpace(string(output))
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// publish commits the files of the checkout, as they are now, to a new repository.
// It returns that one's URL, and a shell in which the module's path leads there.
func publish(t *testing.T) (string, shell) {
	testbed.Need(t, "git")
	repository := t.TempDir()
	url := "file://" + repository
	sh := shell{
		"GIT_CONFIG_GLOBAL=" + testbed.WriteFile(t, filepath.Join(t.TempDir(), "gitconfig"),
			fmt.Sprintf("[user]\nname = test\nemail = test@example.com\n[url %q]\ninsteadOf = https://%s\n", url, module)),
		"GIT_CONFIG_NOSYSTEM=1", "GOPRIVATE=" + module, "GOWORK=off",
		// With the flags of scripts/release, and no paths in what is compiled, all builds share the cache.
		"CGO_ENABLED=0", "GOFLAGS=-trimpath -modcacherw",
	}
	sh.run(t, repository, "git", "init", "--quiet", "--bare")
	for _, command := range [][]string{{"add", "--all"}, {"commit", "--quiet", "--message", "Release"}, {"tag", version}} {
		sh.run(t, "../..", append([]string{"git", "--git-dir", repository, "--work-tree", "."}, command...)...)
	}
	return url, sh
}

func TestUsersCanGetIt(t *testing.T) {
	url, sh := publish(t)
	// A module cache of its own keeps this version out of the real one, which serves the dependencies.
	cached := sh.run(t, ".", "go", "env", "GOMODCACHE")
	user := slices.Concat(sh, shell{
		"GOMODCACHE=" + t.TempDir(), "GOSUMDB=off", "GOPROXY=file://" + cached + "/cache/download," + sh.run(t, ".", "go", "env", "GOPROXY"),
	})

	t.Run("go install", func(t *testing.T) {
		bin := t.TempDir()
		append(user, "GOBIN="+bin).run(t, bin, "go", "install", "-ldflags=-s -w", module+"/cmd/weir@"+version)
		doMainJob(t, filepath.Join(bin, "weir"))
	})

	t.Run("go get", func(t *testing.T) {
		app := filepath.Dir(testbed.WriteFile(t, filepath.Join(t.TempDir(), "main.go"), read(t, "testdata/app/main.go")))
		user.run(t, app, "go", "mod", "init", "example.com/app")
		user.run(t, app, "go", "get", module+"/weirhttp@"+version)
		if got, want := user.run(t, app, "go", "run", ".", testbed.Policy(t, policy)), "true false true\n200\n200\n429"; got != want {
			t.Errorf("the program wrote %q, want %q", got, want)
		}

		dir := user.run(t, app, "go", "list", "-m", "-f", "{{.Dir}}", module)
		if _, err := os.Stat(filepath.Join(dir, "bench")); err == nil {
			t.Error("the module holds bench/, and so would need its peers")
		}
	})

	t.Run("scripts/release", func(t *testing.T) {
		testbed.Need(t, "bash")
		read(t, "../../scripts/release") // A change to it must void cached results.
		clone := t.TempDir()
		sh.run(t, clone, "git", "clone", "--quiet", url, ".")
		sh.run(t, clone, "scripts/release", runtime.GOOS+"/"+runtime.GOARCH)

		dist, archive := filepath.Join(clone, "dist"), fmt.Sprintf("weir_%s_%s_%s.tar.gz", version, runtime.GOOS, runtime.GOARCH)
		if got, want := read(t, dist, "SHA256SUMS"), fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(read(t, dist, archive))), archive); got != want {
			t.Errorf("SHA256SUMS is %q, want %q", got, want)
		}
		sh.run(t, dist, "tar", "-xzf", archive)
		if !strings.Contains(read(t, dist, "NOTICES"), "== google.golang.org/grpc: LICENSE") {
			t.Error("NOTICES lacks gRPC's licence")
		}
		if !strings.Contains(read(t, dist, "weir"), "America/Argentina/Ushuaia") {
			t.Error("the program holds no time zones")
		}
		if runtime.GOOS == "linux" {
			program, err := elf.NewFile(strings.NewReader(read(t, dist, "weir")))
			if err != nil || program.Section(".interp") != nil {
				t.Errorf("the program is not a static ELF file (error: %v)", err)
			}
		}
		doMainJob(t, filepath.Join(dist, "weir"))
	})
}

// doMainJob has the program write a policy and check it, and refuse a third request after a restart.
func doMainJob(t *testing.T, weir string) {
	dir, sh := t.TempDir(), shell{}
	if got := sh.run(t, dir, weir, "--version"); got != "weir version "+version {
		t.Errorf("--version wrote %q", got)
	}
	sh.run(t, dir, weir, "init")
	sh.run(t, dir, weir, "check", "weir.yaml")

	for _, statuses := range [][]int{{200, 200}, {429}} {
		s := testbed.Serving(testbed.Run(t, nil, weir, "serve", "--policy", testbed.Policy(t, policy), "--state", filepath.Join(dir, "state"),
			"--http", "127.0.0.1:0", "--grpc", "off", "--admin", "127.0.0.1:0", "--log-format", "json"))
		for _, want := range statuses {
			if reply := s.Check(`{"attributes": {"ip": "192.0.2.1"}}`); reply.Status != want {
				t.Errorf("got %+v, want %d", reply, want)
			}
		}
		if page := testbed.Fetch(t, http.MethodGet, "http://"+s.Admin+"/", ""); page.Status != http.StatusOK || !strings.Contains(page.Body, "<script") {
			t.Errorf("the dashboard is %+v", page)
		}
		s.Stop()
	}
}
