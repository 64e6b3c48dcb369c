package envoyconfig

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/envoy/rls"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
)

// rig is a judge of the domain "d" on a clock of its own. It is also the store, to watch the calls.
type rig struct {
	*Judge
	t             testing.TB
	file          string
	now           time.Time
	memory        *memory.Store
	calls, forced int
	response      rls.Response
}

func start(t testing.TB, options Options, descriptors string) *rig {
	t.Helper()
	options.Dir = t.TempDir()
	r := &rig{t: t, file: filepath.Join(options.Dir, "d.yaml"), now: time.UnixMilli(1700000007_400)}
	r.memory = memory.New(memory.Options{Clock: func() quota.Time { return r.now.UnixMicro() }})
	r.write(descriptors)
	var err error
	if r.Judge, err = Open(options, r, slog.New(slog.DiscardHandler)); err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *rig) write(descriptors string) {
	testbed.WriteFile(r.t, r.file, "domain: d\ndescriptors:\n"+descriptors)
}

func (r *rig) Do(ctx context.Context, ops []store.Op) {
	r.calls++
	for i, op := range ops {
		if indexOf(ops, op.Tally, op.Key) != i {
			r.t.Errorf("a call names %q twice", op.Key)
		}
		if op.Kind == store.Force {
			r.forced++
		}
	}
	r.memory.Do(ctx, ops)
}

// request reads descriptors such as "a=1 b=2 +5 | c=3 -1 | d=4 @9x2": +5 is a
// cost, -1 a refund, and @9x2 an override of 9 in 2 minutes.
func request(text string) *rls.Request {
	r := &rls.Request{Domain: "d"}
	for part := range strings.SplitSeq(text, "|") {
		var d rls.Descriptor
		for _, word := range strings.Fields(part) {
			switch word[0] {
			case '+', '-':
				d.HitsAddend, _ = strconv.ParseUint(word[1:], 10, 64)
				d.HasHitsAddend, d.IsNegativeHits = true, word[0] == '-'
			case '@':
				d.HasLimit, d.Limit.Unit = true, rls.Minute
				_, _ = fmt.Sscanf(word, "@%dx%d", &d.Limit.RequestsPerUnit, &d.Limit.UnitMultiplier)
			default:
				key, value, _ := strings.Cut(word, "=")
				d.Entries = append(d.Entries, rls.Entry{Key: key, Value: value})
			}
		}
		r.Descriptors = append(r.Descriptors, d)
	}
	return r
}

func (r *rig) send(request *rls.Request) (bool, error) {
	r.response.Reset(len(request.Descriptors))
	return r.Judge.Judge(context.Background(), request, &r.response)
}

// ask returns the verdict and then each status: remaining/limit, after a ! if it is over, or - for no limit.
func (r *rig) ask(text string) string {
	r.t.Helper()
	if judged, err := r.send(request(text)); !judged || err != nil {
		r.t.Fatalf("%s: judged %v, error %v", text, judged, err)
	}
	got := map[rls.Code]string{rls.OK: "yes", rls.OverLimit: "no"}[r.response.Code]
	for _, s := range r.response.Statuses {
		got += map[rls.Code]string{rls.OK: " ", rls.OverLimit: " !"}[s.Code]
		switch {
		case s.HasLimit:
			got += fmt.Sprintf("%d/%d", s.Remaining, s.Limit.RequestsPerUnit)
		case s.Remaining > 0:
			got += fmt.Sprint(s.Remaining)
		default:
			got += "-"
		}
	}
	return got
}

// play runs lines of "REQUEST -> ANSWER" and "wait DURATION".
func (r *rig) play(script string) {
	r.t.Helper()
	for line := range strings.Lines(strings.TrimSpace(script)) {
		line = strings.TrimSpace(line)
		if text, ok := strings.CutPrefix(line, "wait "); ok {
			d, err := time.ParseDuration(text)
			if err != nil {
				r.t.Fatal(err)
			}
			r.now = r.now.Add(d)
		} else if asked, want, _ := strings.Cut(line, " -> "); r.ask(asked) != want {
			r.t.Fatalf("%s: got %+v", line, r.response)
		}
	}
}

func (r *rig) stats() (weir.Stats, map[string]weir.RuleStats) {
	s, rules := weir.Stats{Decisions: map[weir.Reason]uint64{}}, map[string]weir.RuleStats{}
	r.AddStats(&s)
	for _, rule := range s.Rules {
		rules[rule.Name] = rule
	}
	return s, rules
}

// rule is a descriptor with a limit by the minute.
func rule(fields string, limit int, more ...string) string {
	return fmt.Sprintf("- {%s, rate_limit: {%s}}\n", fields, strings.Join(append(more, fmt.Sprint("unit: minute, requests_per_unit: ", limit)), ", "))
}
