package wide_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/store/memory"
)

// job is work that is done once for many items. Its cost returns the CPU time for n of them.
type job struct {
	name  string
	sizes []int
	cost  func(t *testing.T, n int) time.Duration
}

var (
	fewItems  = []int{10, 100, 1000}
	manyItems = []int{10_000, 100_000, 1_000_000}
)

var jobs = []job{
	{"load_rules", fewItems, func(t *testing.T, n int) time.Duration { return load(t, row{rules: routed(n)}, "", "") }},
	{"load_overrides", fewItems, func(t *testing.T, n int) time.Duration {
		return load(t, row{rules: rule(roomy + ", overrides: [" + numbered(n, `{when: 'plan == "plan-%d"', limit: 1}, `) + "]")}, "", "")
	}},
	{"reload_rules", fewItems, reload},
	{"load_list", manyItems, func(t *testing.T, n int) time.Duration {
		return load(t, row{rules: rule(roomy + ", when: user in partners"), top: listFile}, "list.txt", listOf(n))
	}},
	{"load_table", manyItems, func(t *testing.T, n int) time.Duration {
		return load(t, row{rules: rule(fromTable), top: tableFile}, "plans.csv", tableOf(n))
	}},
	{"state_save", manyItems, save},
	{"state_load", manyItems, restore},
	{"replay", manyItems, func(t *testing.T, n int) time.Duration { return replay(t, rows[0], n) }},
	{"replay_all_new", manyItems, func(t *testing.T, n int) time.Duration { return replay(t, row{rules: rule(roomy), spread: allNew}, n) }},
	{"replay_rules_1000", manyItems, func(t *testing.T, n int) time.Duration { return replay(t, row{rules: routed(1000), routes: 1000}, n) }},
}

// TestJobs has a subtest for each job and size.
func TestJobs(t *testing.T) {
	figures := table{title: "µs of CPU for each rule, entry, key or line, by their number"}
	var gaps []gap
	for _, j := range jobs {
		t.Run(j.name, func(t *testing.T) {
			var last time.Duration
			for i, n := range j.sizes {
				t.Run(strconv.Itoa(n), func(t *testing.T) {
					cost := j.cost(t, n)
					figures.set(j.name, strconv.Itoa(n), cost.Seconds()*1e6/float64(n))
					if last > 0 {
						gaps = append(gaps, gap{t.Name(), strconv.Itoa(j.sizes[i-1]), float64(cost) / float64(last), float64(n / j.sizes[i-1])})
					}
					last = cost
				})
			}
		})
	}
	figures.print()
	printGaps(gaps)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// mean repeats work until it has taken enough CPU time.
func mean(t *testing.T, work func()) time.Duration {
	runtime.GC()
	for n, before := time.Duration(1), self.CPU(t); ; n++ {
		work()
		if used := self.CPU(t) - before; used >= *spend {
			return used / n
		}
	}
}

func load(t *testing.T, r row, file, text string) time.Duration {
	path := testbed.Policy(t, r.policy())
	if file != "" {
		testbed.WriteFile(t, filepath.Join(filepath.Dir(path), file), text)
	}
	return mean(t, func() { must(weir.Open(path, weir.Options{Logger: quiet})) })
}

// reload leaves out the reading of the files.
func reload(t *testing.T, n int) time.Duration {
	text := row{rules: routed(n)}.policy()
	one, other := must(policy.Parse("one", []byte(text))), must(policy.Parse("other", []byte(strings.ReplaceAll(text, "1B", "2B"))))
	engine := weir.New(one, weir.Options{Logger: quiet})
	return mean(t, func() {
		one, other = other, one
		engine.SetPolicy(one)
	})
}

// fill returns the CPU time that it takes to put n keys in a store, and to close it.
func fill(t *testing.T, kept *memory.Store, n int) time.Duration {
	s := newStage(t, row{rules: rule(roomy), keys: n}, "memory")
	s.engine = weir.New(must(policy.Parse("weir.yaml", []byte(s.row.policy()))), weir.Options{Store: kept})
	runtime.GC()
	before := self.CPU(t)
	s.visitAll(together(1, func() caller { return goCaller(s) }), n)
	s.must(kept.Close())
	return self.CPU(t) - before
}

// save counts the making of the keys too, because a store saves them as it goes.
func save(t *testing.T, n int) time.Duration {
	return fill(t, must(memory.Open(t.TempDir(), memory.Options{})), n)
}

func restore(t *testing.T, n int) time.Duration {
	dir := t.TempDir()
	fill(t, must(memory.Open(dir, memory.Options{})), n)
	return mean(t, func() {
		kept := must(memory.Open(dir, memory.Options{}))
		if keys, err := kept.Stats().Keys, kept.Close(); int(keys) != n || err != nil {
			t.Fatalf("%d of %d keys were loaded: %v", keys, n, err)
		}
	})
}

// replay counts the whole process.
func replay(t *testing.T, r row, n int) time.Duration {
	var lines strings.Builder
	for i, c := range newTraffic(r).next(n) {
		at := time.Unix(1_800_000_000+int64(i/500), 0).UTC().Format(time.RFC3339)
		fmt.Fprintf(&lines, `{"time":"%s","user":"%s","path":"%s"}`+"\n", at, c.who, c.path)
	}
	log := testbed.WriteFile(t, filepath.Join(t.TempDir(), "log.jsonl"), lines.String())
	cmd := exec.CommandContext(t.Context(), testbed.Binary(t), "replay", "--policy", testbed.Policy(t, r.policy()), "--format", "json", log)
	var report struct{ Requests, Refused int }
	if err := json.Unmarshal(must(cmd.Output()), &report); err != nil || report.Requests != n || report.Refused > 0 {
		t.Fatalf("of %d lines: %+v, %v", n, report, err)
	}
	return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
}
