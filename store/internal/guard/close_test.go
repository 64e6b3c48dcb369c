package guard

import (
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/store"
)

// The backend returns just as the node stops, and is far enough away for the repayment to take seconds.
func TestCloseHandsOverEverything(t *testing.T) {
	simulate(t, func(r *rig) {
		const keys = 3000
		r.backend.latency = 20 * time.Millisecond
		r.elsewhere(lease(store.Acquire, "released"))
		r.fail(0)
		for i := range keys {
			r.call(charge(minutely, strconv.Itoa(i)))
		}
		r.call(lease(store.Release, "released"))
		r.call(lease(store.Acquire, "running"), marker(store.Issue, "ann"))
		r.set(well)
		r.Close()
		var sum int64
		for i := range keys {
			sum += r.tally(charge(minutely, strconv.Itoa(i)))
		}
		want(r, "tallies, holders and owed", [3]int64{sum, r.holders(), r.Stats().Owed}, [3]int64{keys, 1, 0})
		want(r, "the lease", r.elsewhere(lease(store.Renew, "running")).Fits, true)
		want(r, "the marker", r.elsewhere(marker(store.Redeem, "ann")).Fits, true)
	})
}

func TestCloseWaitsOnlyForWhatItOwes(t *testing.T) {
	for charges, wait := range []time.Duration{0, closeWait} {
		simulate(t, func(r *rig) {
			r.fail(0)
			r.admitted(charges, charge(minutely, "ann"))
			began := time.Now()
			r.Close()
			want(r, "the wait", time.Since(began), wait)
			want(r, "warnings", r.log.count("did not get all"), charges)
		})
	}
}
