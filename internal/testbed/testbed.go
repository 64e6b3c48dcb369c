// Package testbed runs the real weir program, and others, for tests. Everything
// it starts is on loopback, keeps its files in the test's own directories, and
// ends with the test.
package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// Patience bounds every wait. It is long so that a loaded machine fails no test.
const Patience = 60 * time.Second

// Need returns the path of a program. Without it the test is skipped, or fails
// if WEIR_TEST_STRICT is 1.
func Need(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	switch {
	case err == nil:
	case os.Getenv("WEIR_TEST_STRICT") == "1":
		t.Fatalf("needs %s, which is not on PATH, and WEIR_TEST_STRICT=1 allows no skip", program)
	default:
		t.Skipf("needs %s, which is not on PATH", program)
	}
	return path
}

// Eventually waits until done reports true.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

// WriteFile writes a file and its directories, and returns its path.
func WriteFile(t testing.TB, path, text string) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// Policy writes a policy to a new directory, and returns its path.
func Policy(t testing.TB, text string) string {
	t.Helper()
	return WriteFile(t, filepath.Join(t.TempDir(), "weir.yaml"), text)
}

// buildDir is where the program is built, for as long as Main runs.
var buildDir string

// Main is the TestMain of a package whose tests run the program. That package
// should import internal/cli, or the test cache misses changes to the program.
func Main(m *testing.M) {
	dir, err := os.MkdirTemp("", "weir-testbed-")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	buildDir = dir
	m.Run()
}

var build = sync.OnceValues(func() (string, error) {
	path := filepath.Join(buildDir, "weir")
	info, ok := debug.ReadBuildInfo()
	race := ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	// The benchmarks' module lacks the program's dependencies, so it is built in its own.
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/weir/weir").Output()
	if err != nil {
		return "", fmt.Errorf("go list: %w", err)
	}
	cmd := exec.Command("go", "build", "-C", strings.TrimSpace(string(root)), "-buildvcs=false", fmt.Sprintf("-race=%t", race), "-o", path, "./cmd/weir")
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, output)
	}
	return path, nil
})

// Binary builds the program once, with the race detector if the test has it, and returns its path.
func Binary(t testing.TB) string {
	t.Helper()
	if buildDir == "" {
		t.Fatal("the package's TestMain must call testbed.Main")
	}
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}
