package envoyconfig

import (
	"context"
	"testing"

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
