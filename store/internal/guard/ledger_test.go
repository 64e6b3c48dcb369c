package guard

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

func TestUsageIsAddedAfterwards(t *testing.T) {
	eachWay(t, func(r *rig, q quota.Quota) {
		q.Period = time.Hour
		op := charge(q, "ann")
		r.admitted(5, op)
		r.set(dead)
		r.admitted(20, op)
		pass(3 * time.Second)
		want(r, "owed", r.Stats().Owed, 1)
		r.heal()
		want(r, "the tally", r.tally(op), 15)
		want(r, "owed afterwards", r.Stats().Owed, 0)
	})
}

func TestUsageLapsesWithItsWindow(t *testing.T) {
	eachWay(t, func(r *rig, q quota.Quota) {
		op := charge(q, "ann")
		r.set(dead)
		r.admitted(20, op)
		pass(time.Minute)
		r.heal()
		want(r, "the tally", r.tally(op), 0)
		want(r, "owed", r.Stats().Owed, 0)
	})
}

func TestRepaidUsageDoesNotOutlastItsWindow(t *testing.T) {
	eachWay(t, func(r *rig, q quota.Quota) {
		op := charge(q, "ann")
		r.set(dead)
		r.admitted(20, op)
		pass(29 * time.Second)
		r.heal()
		want(r, "counted meanwhile", r.tally(op) > 0, true)
		pass(30 * time.Second)
		want(r, "in the window after", r.elsewhere(as(store.Peek, op)).State.Used, 0)
	})
}

func TestUnknownOutcomeIsNeverSentAgain(t *testing.T) {
	simulate(t, func(r *rig) {
		op := charge(minutely, "ann")
		r.set(mute)
		r.do(op)
		r.heal()
		want(r, "the tally after a lost reply", r.tally(op), 1)

		r.backend.health[0].Store(dead)
		r.admitted(3, op)
		pass(time.Second)
		r.backend.health[0].Store(mute)
		_ = r.send(t.Context(), r.ledger.take(backendTime(), func(*debt) bool { return true }))
		r.heal()
		want(r, "the tally after a lost reply to a repayment", r.tally(op), 4)
		want(r, "lost", r.Stats().Lost, 1)
	})
}

func TestRefundsAndResetsInAnOutage(t *testing.T) {
	eachWay(t, func(r *rig, q quota.Quota) {
		q.Period = time.Hour
		refund := func(cost int64, charged store.Op) {
			op := as(store.Refund, costing(cost, charged))
			op.At = charged.State.Time
			r.do(op)
		}
		before := r.do(costing(30, charge(q, "before")))
		r.set(dead)
		refund(4, before)
		want(r, "a refunded key fits", r.do(as(store.Peek, costing(4, before))).Fits, true)
		during := r.do(costing(10, charge(q, "during")))
		refund(3, during)
		reset := r.do(costing(10, charge(q, "reset")))
		r.do(as(store.Reset, reset))
		want(r, "admitted after a reset", r.admitted(2, costing(6, reset)), 1)
		r.heal()
		want(r, "tallies", [3]int64{r.tally(before), r.tally(during), r.tally(reset)}, [3]int64{26, 7, 6})
	})
}

func TestLedgerIsBounded(t *testing.T) {
	simulate(t, func(r *rig) {
		r.set(dead)
		const keys, size = 1000, 64 << 10
		long := strings.Repeat("k", size)
		for i := range keys {
			r.do(charge(minutely, strconv.Itoa(i)+long))
		}
		stats := r.Stats()
		want(r, "within the cap", stats.Owed > 0 && stats.Owed*size <= ledgerBytes, true)
		want(r, "owed and lost", stats.Owed+stats.Lost, keys)
		r.heal()
		want(r, "keys repaid", r.backend.Stats().Keys, stats.Owed)
	})
}

func TestCloseRepays(t *testing.T) {
	simulate(t, func(r *rig) {
		r.backend.latency = time.Millisecond
		op, _ := r.within(0, charge(minutely, "ann"))
		r.Close()
		want(r, "the tally", r.tally(op), 1)
	})
}
