package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/weir/weir/internal/testbed"
)

func TestCleanRestartForgetsNothing(t *testing.T) {
	t.Parallel()
	home, path := t.TempDir(), testbed.Policy(t, perUser(3))
	start := func(args ...string) *testbed.Server {
		return testbed.Serving(testbed.Start(t, []string{"XDG_STATE_HOME=" + home, "WEIR_POLICY=" + path}, append(args, "serve")...))
	}
	s := start()
	wantStatuses(t, s, 200, 200)
	s.Stop()
	if _, err := os.Stat(filepath.Join(home, "weir", "state")); err != nil {
		t.Errorf("nothing is in the default directory: %v", err)
	}

	s = start("--state=off")
	wantStatuses(t, s, 200, 200, 200, 429)
	s.Stop()

	wantStatuses(t, start(), 200, 429)
}

func TestKilledServerKeepsItsTallies(t *testing.T) {
	t.Parallel()
	dir, path := t.TempDir(), testbed.Policy(t, perUser(3))
	size := func() int64 {
		info, err := os.Stat(filepath.Join(dir, "state"))
		if err != nil {
			t.Fatal(err)
		}
		return info.Size()
	}
	s := testbed.Serve(t, "--policy", path, "--state", dir)
	empty := size()
	if r := s.Check(`{"attributes": {"user": "ann"}, "cost": 2}`); r.Status != http.StatusOK {
		t.Fatal(r)
	}
	testbed.Eventually(t, "the tally to be saved", func() bool { return size() > empty })
	s.Kill()

	wantStatuses(t, testbed.Serve(t, "--policy", path, "--state", dir), 200, 429)
}

func TestTwoServersNeverShareAStateDirectory(t *testing.T) {
	t.Parallel()
	dir, path := t.TempDir(), testbed.Policy(t, perUser(2))
	first := testbed.Serve(t, "--policy", path, "--state", dir)
	wantStatuses(t, first, 200)
	wantExit(t, testbed.Start(t, nil, "serve", "--policy", path, "--state", dir), 1, dir+" is in use by another server")
	wantStatuses(t, first, 200, 429)
	first.Stop()
}

func TestDamagedStateIsSetAside(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	testbed.WriteFile(t, filepath.Join(dir, "state"), "not what a server wrote")
	s := testbed.Serve(t, "--policy", testbed.Policy(t, perUser(1)), "--state", dir)
	s.Await("set aside")
	wantStatuses(t, s, 200, 429)
}
