package weir_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
)

func (r *rig) charge(n int64, text string) {
	r.t.Helper()
	equal(r.t, "error", r.Charge(r.t.Context(), request(text), n), nil)
}

func TestChargeCarriesAShortWindowsExcess(t *testing.T) {
	r := newRig(t, "rules: [{name: a, limit: 10/1m, cost: 2}]")
	r.charge(7, "")
	r.admits(0, 9, "")
	r.advance(time.Minute)
	r.admits(3, 9, "")
}

func TestAHigherLimitAppliesAfterAChargePastTheOldOne(t *testing.T) {
	r := newRig(t, `
attributes: {user: {}, daily: {}}
rules: [{name: a, by: [user], limit: 10/1d, limit_from: daily}]`)
	r.charge(12, "user=ann")
	r.admits(0, 1, "user=ann")
	r.admits(8, 20, "user=ann daily=20")
}

func TestChargeTakesNoRefund(t *testing.T) {
	r := newRig(t, "rules: [{name: a, limit: 10/1m, refunds: true}]")
	err := r.Charge(t.Context(), request("", weir.Cost{Amount: 3, Refund: true}), 1)
	equal(t, "invalid", errors.Is(err, weir.ErrInvalid), true)
	r.admits(10, 11, "")
}

// postures notes the posture of each operation.
type postures struct {
	store.Keeper
	seen []store.Posture
}

func (p *postures) Do(ctx context.Context, ops []store.Op) {
	for i := range ops {
		p.seen = append(p.seen, ops[i].Posture)
	}
	p.Keeper.Do(ctx, ops)
}

func TestChargeKeepsToTheRulesPosture(t *testing.T) {
	s := &postures{Keeper: memory.New(memory.Options{})}
	e := weir.New(compile(t, "rules: [{name: a, limit: 10/1m, on_store_error: deny}]"), weir.Options{Store: s})
	equal(t, "error", e.Charge(t.Context(), weir.Request{}, 1), nil)
	equal(t, "operations", len(s.seen), 1)
	equal(t, "posture", s.seen[0], store.Deny)
}

func TestChargeFillsAShadowRuleAndNoMore(t *testing.T) {
	r := newRig(t, "rules: [{name: a, limit: 10/1h, mode: shadow}]")
	for _, want := range []int64{7, 10, 10} {
		r.charge(7, "")
		equal(t, "used", r.do(weir.Request{Peek: true}).Rules[0].Used, want)
	}
}
