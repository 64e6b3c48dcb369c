package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/weir/weir/internal/testbed"
)

const peekAnn = `{"attributes": {"user": "ann"}, "peek": true}`

func awaitLimit(t *testing.T, s *testbed.Server, limit int) {
	t.Helper()
	field := fmt.Sprintf(`"limit":%d,`, limit)
	testbed.Eventually(t, field, func() bool { return strings.Contains(s.Check(peekAnn).Body, field) })
}

func TestEditsReloadAndABadFileChangesNothing(t *testing.T) {
	t.Parallel()
	path := testbed.Policy(t, perUser(1))
	s := testbed.Serve(t, "--policy", path)
	wantStatuses(t, s, 200, 429)

	testbed.WriteFile(t, path, perUser(2))
	awaitLimit(t, s, 2)
	wantStatuses(t, s, 200, 429)

	testbed.WriteFile(t, path, strings.Replace(perUser(9), "limit", "limt", 1))
	if line := s.Await("limt"); !strings.Contains(line, "weir.yaml:3:") {
		t.Errorf("the log does not say where: %s", line)
	}
	wantStatuses(t, s, 429)
	wantMetrics(t, s, map[string]float64{"weir_policy_last_reload_successful": 0})

	testbed.WriteFile(t, path, perUser(3))
	awaitLimit(t, s, 3)
	wantStatuses(t, s, 200, 429)
	wantMetrics(t, s, map[string]float64{"weir_policy_last_reload_successful": 1})
}

func TestSIGHUPReloadsAndRefillsNothing(t *testing.T) {
	t.Parallel()
	s := testbed.Serve(t, "--policy", testbed.Policy(t, perUser(1)))
	wantStatuses(t, s, 200)
	// The file is untouched, so only the signal can cause a reload.
	s.Signal(syscall.SIGHUP)
	s.Await("policy reloaded")
	wantStatuses(t, s, 429)
}

func TestConfigMapSwap(t *testing.T) {
	t.Parallel()
	for _, target := range []string{"weir.yaml", "."} {
		t.Run(target, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			in := func(name string) string { return filepath.Join(dir, name) }
			must := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			// publish takes the kubelet's steps.
			publish := func(limit int) {
				version := fmt.Sprint("..v", limit)
				testbed.WriteFile(t, in(version+"/weir.yaml"), perUser(limit))
				must(os.Symlink(version, in("..data_tmp")))
				must(os.Rename(in("..data_tmp"), in("..data")))
				must(os.RemoveAll(in(fmt.Sprint("..v", limit-1))))
			}
			publish(1)
			must(os.Symlink("..data/weir.yaml", in("weir.yaml")))
			s := testbed.Serve(t, "--policy", in(target))
			for limit := 2; limit <= 3; limit++ {
				wantStatuses(t, s, 200, 429)
				publish(limit)
				awaitLimit(t, s, limit)
			}
		})
	}
}
