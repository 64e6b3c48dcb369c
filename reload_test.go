package weir_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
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

func TestAFileCaughtHalfWrittenDropsNoRule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const first, second = "rules:\n  - {name: b, limit: 1/1h}\n", "  - {name: c, limit: 1/1h}\n"
		dir := t.TempDir()
		path := filepath.Join(dir, "b.yaml")
		write(t, filepath.Join(dir, "a.yaml"), limitOf(1))
		write(t, path, first+second)
		var log bytes.Buffer
		e, err := weir.Open(dir, weir.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		equal(t, "open", err, nil)
		go e.Watch(t.Context())
		leaves := func(text string, wait time.Duration, rules int) {
			t.Helper()
			write(t, path, text)
			time.Sleep(wait)
			synctest.Wait()
			equal(t, "rules after writing "+text, len(e.Policy().Rules), rules)
		}
		for _, cut := range []string{"", "# The rules of\n", "rules:\n", "lists: {a: [b]}\nrules:\n"} {
			leaves(cut, time.Minute, 3)
		}
		leaves(first, 2*time.Second, 3)
		leaves(first+second, time.Minute, 3)
		leaves(first, 4*time.Second, 2)
		equal(t, "warning", strings.Contains(log.String(), `WARN msg="an entry is gone from the policy" rule=c`), true)
		leaves("rules: []", 4*time.Second, 1)
	})
}

func TestOtherFilesInTheDirectoryNeitherCauseNorHoldUpAReload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		write(t, filepath.Join(dir, "weir.yaml"), limitOf(1))
		e, becomes := watching(t, dir)
		write(t, filepath.Join(dir, "weir.log"), "")
		becomes(1)
		equal(t, "reloads", e.Stats().Reloads, 0)
		write(t, filepath.Join(dir, "weir.yaml"), limitOf(22))
		for i := range 10 {
			write(t, filepath.Join(dir, "weir.log"), strings.Repeat("x", i))
			time.Sleep(100 * time.Millisecond)
		}
		equal(t, "limit", e.Policy().Rules[0].Limits[0].Limit, 22)
	})
}

func TestWatchFollowsAListFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		write(t, filepath.Join(dir, "weir.yaml"), "lists: {bad: {file: bad.txt}}\nblock: [{name: b, when: ip in bad}]\n"+limitOf(9))
		write(t, filepath.Join(dir, "bad.txt"), "# nobody yet")
		e, becomes := watching(t, filepath.Join(dir, "weir.yaml"))
		for _, text := range []string{"192.0.2.0/24", "", "not an address"} {
			write(t, filepath.Join(dir, "bad.txt"), text)
			becomes(9)
			equal(t, "after "+text, (&rig{Engine: e, t: t}).check("ip=192.0.2.7").Reason, weir.Blocked)
		}
		equal(t, "failures", e.Stats().ReloadFailures, 2)
	})
}
