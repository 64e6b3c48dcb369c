package weir_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
)

func TestReloadKeepsTallies(t *testing.T) {
	for _, algorithm := range algorithms {
		text := func(more string) string { return fmt.Sprintf("rules: [{algorithm: %s, %s}]", algorithm, more) }
		r := newRig(t, text("name: r, limit: 10/1h, mode: shadow"))
		r.admits(8, 8, "")
		for _, step := range []struct {
			rule string
			want int
		}{
			{"name: r, limit: 10/1h", 2},
			{"name: r, limit: 3/1h", 0},
			{"name: r, limit: 10/1h", 0},
			{"name: renamed, id: r, limit: 15/1h", 5},
			{"name: r, limit: 15/2h", 15},
		} {
			r.SetPolicy(compile(t, text(step.rule)))
			r.admits(step.want, 20, "")
		}
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	equal(t, "mkdir", os.MkdirAll(filepath.Dir(path), 0o700), nil)
	equal(t, "write", os.WriteFile(path, []byte(text), 0o600), nil)
}

func limitOf(n int) string { return fmt.Sprintf("rules: [{name: r, limit: %d/1h}]", n) }

// watching returns a check that, a second later, the given limit is in force.
func watching(t *testing.T, path string) (*weir.Engine, func(limit int64)) {
	e, err := weir.Open(path, weir.Options{Logger: slog.New(slog.DiscardHandler)})
	equal(t, "open", err, nil)
	go e.Watch(t.Context())
	return e, func(limit int64) {
		t.Helper()
		time.Sleep(time.Second)
		synctest.Wait()
		equal(t, "limit", e.Policy().Rules[0].Limits[0].Limit, limit)
	}
}

func TestWatchFollowsEditsAndIgnoresBadFiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "weir.yaml")
		write(t, path, limitOf(1))
		e, becomes := watching(t, path)
		becomes(1)
		equal(t, "reloads with no change", e.Stats().Reloads, 0)
		write(t, path, limitOf(22))
		becomes(22)
		for _, bad := range []string{"", "rules: [{name: r, limt: 3/1h}]"} {
			write(t, path, bad)
			becomes(22)
		}
		equal(t, "remove", os.Remove(path), nil)
		time.Sleep(time.Minute)
		becomes(22)
		equal(t, "failures", e.Stats().ReloadFailures, 3)
		write(t, path, limitOf(4))
		becomes(4)
		equal(t, "error", e.Stats().ReloadError, nil)
	})
}

func TestWatchFollowsAConfigMap(t *testing.T) {
	for _, name := range []string{"weir.yaml", "."} {
		synctest.Test(t, func(t *testing.T) {
			dir := t.TempDir()
			publish := func(limit int) {
				version := fmt.Sprint("..v", limit)
				write(t, filepath.Join(dir, version, "weir.yaml"), limitOf(limit))
				equal(t, "link", os.Symlink(version, filepath.Join(dir, "..tmp")), nil)
				equal(t, "swap", os.Rename(filepath.Join(dir, "..tmp"), filepath.Join(dir, "..data")), nil)
			}
			publish(1)
			equal(t, "link", os.Symlink("..data/weir.yaml", filepath.Join(dir, "weir.yaml")), nil)
			_, becomes := watching(t, filepath.Join(dir, name))
			for limit := range 3 {
				publish(limit + 2)
				becomes(int64(limit + 2))
			}
		})
	}
}
