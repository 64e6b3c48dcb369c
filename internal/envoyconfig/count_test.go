package envoyconfig

import (
	"context"
	"testing"
	"time"

	"github.com/weir/weir/internal/envoy/rls"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

type storeFunc func([]store.Op)

func (f storeFunc) Do(_ context.Context, ops []store.Op) { f(ops) }

func TestRefusalsThatOverlapMakeAFloodToo(t *testing.T) {
	var f floods
	var kinds []store.Kind
	var ask func()
	q := quota.MustParse("1/1m")
	// Each call is still out when the next begins, until there are floodAfter of them.
	refusing := storeFunc(func(ops []store.Op) {
		if kinds = append(kinds, ops[0].Kind); len(kinds) < floodAfter {
			ask()
		}
		ops[0].State.Used = 2
	})
	ask = func() {
		f.do(t.Context(), refusing, []store.Op{{Kind: store.Force, Quota: &q, Key: []byte("k"), Cost: 1}})
	}
	ask()
	ask()
	if len(kinds) != floodAfter+1 || kinds[floodAfter-1] != store.Force || kinds[floodAfter] != store.Charge {
		t.Errorf("the calls were of the kinds %v", kinds)
	}
}

func TestCalendarMonths(t *testing.T) {
	for calendar, end := range map[bool]string{false: "2023-11-19", true: "2023-12-01"} {
		r := start(t, Options{Source: Source{CalendarMonths: calendar}}, "- {key: k, rate_limit: {unit: month, requests_per_unit: 5}}")
		call := request("k=1 | k=1 @9")
		call.Descriptors[1].Limit.Unit = rls.Month
		if _, err := r.send(call); err != nil {
			t.Fatal(err)
		}
		for i, s := range r.response.Statuses {
			reset := r.now.Add(time.Duration(s.ResetSeconds) * time.Second).UTC().Format(time.DateTime)
			if reset != end+" 00:00:00" || s.Limit.Unit != rls.Month || s.Remaining != []uint32{4, 7}[i] {
				t.Errorf("calendar %t: status %d is %+v, which resets at %s", calendar, i, s, reset)
			}
		}
	}
}
