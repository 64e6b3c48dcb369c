package weir_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/seats"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
)

// sit takes a seat for an admitted request, and keeps it.
func (r *rig) sit(text string) (*weir.Decision, seats.Seat) {
	r.t.Helper()
	d := r.check(text)
	equal(r.t, text+" is admitted", d.Allowed, true)
	seat, err := d.TakeSeat(r.t.Context())
	equal(r.t, "an error exactly when refused", err != nil, !d.Allowed)
	return d, seat
}

func (r *rig) seated() (inFlight [3]int) {
	for i, l := range r.Stats().Seats.Levels {
		inFlight[i] = l.InFlight
	}
	return inFlight
}

const threeLevels = `
attributes: {user: {}, size: {}}
exempt: [{name: free, when: path == "/free"}]
seats:
  total: 20
  by: [user]
  levels:
    - {name: probes, when: path.startsWith("/probe"), exempt: true}
    - {name: wide, when: size != "", width: int(size), by: []}
    - {name: rest}`

func TestSeatsSortRequestsIntoLevelsAndFlows(t *testing.T) {
	r := newRig(t, threeLevels)
	for _, text := range []string{"path=/free", "path=/probe", "size=3 user=ann", "size=2 user=bob", "user=ann", "user=ann", "ip=2001:db8::1", "ip=2001:db8::2", "ip=192.0.2.1"} {
		r.sit(text)
	}
	equal(t, "seats", r.seated(), [3]int{1, 5, 5})
	levels := r.Stats().Seats.Levels
	equal(t, "flows", [2]int{levels[1].Flows, levels[2].Flows}, [2]int{1, 3})

	r = newRig(t, threeLevels)
	r.sit("size=many")
	r.sit("path=/x/..%2Fprobe")
	equal(t, "a width that fails, and a doubtful path", r.seated(), [3]int{0, 10, 1})
	equal(t, "errors", r.Stats().Seats.Errors["wide"], 1)
}

func TestAShedRequestSpendsNothing(t *testing.T) {
	r := newRig(t, `
seats: {total: 1, levels: [{name: all, queue: 0}]}
rules: [{name: rate, limit: 2/1h}, {name: slots, concurrency: 2}]`)
	_, seat := r.sit("")
	for range 3 {
		d, _ := r.sit("")
		header := http.Header{}
		d.SetHeaders(header)
		equal(t, "reason", d.Reason, weir.Overloaded)
		equal(t, "status", d.Status(), 503)
		equal(t, "level", header.Get("RateLimit-Name"), "all")
		equal(t, "a wait, and nothing held", header.Get("Retry-After") != "" && !d.Holds(), true)
	}
	equal(t, "counted", r.Stats().Decisions[weir.Overloaded], 3)
	equal(t, "and only once", r.Stats().Decisions[weir.WithinLimits], 1)
	seat.Release(seats.Success)
	d, _ := r.sit("")
	equal(t, "the second of two", d.Allowed, true)
	r.admits(0, 1, "")
}

func TestSeatsThroughReloads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "seats: 1")
		_, first := r.sit("")
		go r.sit("")
		time.Sleep(time.Second)
		equal(t, "queued", r.Stats().Seats.Levels[0].Queued, 1)
		equal(t, "admitted so far", [2]uint64{r.Stats().Decisions[weir.WithinLimits], r.Stats().Uncovered}, [2]uint64{1, 1})
		r.SetPolicy(compile(t, "seats: 2"))
		synctest.Wait()
		equal(t, "after a raise", r.Stats().Seats.InFlight, 2)
		equal(t, "admitted", [2]uint64{r.Stats().Decisions[weir.WithinLimits], r.Stats().Uncovered}, [2]uint64{2, 2})

		r.SetPolicy(compile(t, "rules: []"))
		equal(t, "with no seats", r.check("").NeedsSeat() || r.Stats().Seats != nil, false)
		r.SetPolicy(compile(t, "seats: {total: 2, levels: [{name: new, status: 429}]}"))
		d, _ := r.sit("")
		equal(t, "while the old work runs", d.Status(), 429)
		first.Release(seats.Success)
		d, _ = r.sit("")
		equal(t, "afterwards", d.Status(), 200)
	})
}

func TestSeatsInShadow(t *testing.T) {
	const one = "seats: {total: 1, levels: [{name: all, queue: 0}]"
	for _, byControl := range []bool{false, true} {
		r := newRig(t, one+", mode: shadow}")
		if byControl {
			r.SetPolicy(compile(t, one+"}"))
			if _, err := r.AddControl(t.Context(), weir.Control{Kind: weir.Shadow, Reason: "outage", Expires: start.Add(time.Hour)}); err != nil {
				t.Fatal(err)
			}
		}
		for range 3 {
			d, _ := r.sit("")
			equal(t, "admitted", d.Allowed, true)
		}
		s := r.Stats()
		equal(t, "would refuse, and did", [2]uint64{s.Seats.Levels[0].WouldRefuse[seats.QueueFull], s.Seats.Levels[0].Refused[seats.QueueFull]}, [2]uint64{2, 0})
		equal(t, "decisions", [2]uint64{s.Decisions[weir.WithinLimits], s.Decisions[weir.Overloaded]}, [2]uint64{3, 0})
	}
}

// readOnly is a store that takes no record.
type readOnly struct{ *memory.Store }

func (readOnly) Put(context.Context, string, string, []byte, time.Duration) error {
	return store.ErrFull
}

func TestAControlThatIsNotStoredLeavesSeatsEnforcing(t *testing.T) {
	e := weir.New(compile(t, "seats: 1"), weir.Options{Store: readOnly{memory.New(memory.Options{})}})
	_, err := e.AddControl(t.Context(), weir.Control{Kind: weir.Shadow, Reason: "outage", Expires: time.Now().Add(time.Hour)})
	equal(t, "failed, and in shadow", [2]bool{err != nil, e.Stats().Seats.Shadow}, [2]bool{true, false})
}

func TestExplainNamesTheLevel(t *testing.T) {
	r := newRig(t, threeLevels)
	for pairs, want := range map[[2]string][3]string{
		{"path", "/free"}:         {"entry free decides first", "entry free decides first", "entry free decides first"},
		{"path", "/probe"}:        {"+outside the total", "level probes comes first", "level probes comes first"},
		{"path", "/probe/..%2Fx"}: {"read in several ways", "", "+1 seat, in the flow of its ip"},
		{"size", "3"}:             {"", "+it needs 3 seats", "level wide comes first"},
		{"size", "many"}:          {"", "+all the level's seats", "level wide comes first"},
		{"user", "ann"}:           {"", "", "+1 seat, in the flow of its user"},
	} {
		x, err := r.Explain(t.Context(), weir.Request{Attributes: weir.Attrs(pairs[:]...)})
		if err != nil {
			t.Fatal(err)
		}
		for i, step := range x.Steps[1:] {
			if end, matched := strings.CutPrefix(want[i], "+"); step.Kind != "level" || step.Matched != matched || !strings.HasSuffix(step.Why, end) {
				t.Errorf("%v: got %+v, want %q", pairs, step, want[i])
			}
		}
	}
}
