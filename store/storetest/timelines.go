package storetest

import (
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

var (
	fixed   = window(10, hour)
	bucket  = window(1, minute).WithBurst(10)
	sliding = counted(quota.SlidingWindow, quota.Clock, 10, hour)
	hitLog  = counted(quota.SlidingLog, quota.FirstHit, 10, hour)
)

// timelines have their answers worked out apart from package quota.
var timelines = []testCase{
	{"window opens at the first hit", func(r *rig) {
		r.at(10*minute).charge(fixed, 4).admits(6)
		r.at(30*minute).charge(fixed, 7).refuses(40 * minute)
		r.charge(fixed, 6).admits(0)
		r.at(70*minute-tick).charge(fixed, 1).refuses(tick)
		r.at(70*minute).charge(fixed, 10).admits(0)
		r.charge(fixed, 1).refuses(hour)
	}},
	{"window on the clock", func(r *rig) {
		q := counted(quota.FixedWindow, quota.Clock, 10, hour)
		r.at(50*minute).charge(q, 10).admits(0)
		r.charge(q, 1).refuses(10 * minute)
		r.at(hour).charge(q, 1).admits(9)
	}},
	{"calendar day in a zone", func(r *rig) {
		q := counted(quota.FixedWindow, quota.Calendar, 10, day)
		q.Zone = time.FixedZone("east", 5*3600+1800)
		r.charge(q, 10).admits(0)
		r.at(18*hour).charge(q, 1).refuses(30 * minute)
		r.at(18*hour+30*minute).charge(q, 1).admits(9)
	}},
	{"calendar month", func(r *rig) {
		q := counted(quota.FixedWindow, quota.Calendar, 10, 30*day)
		q.Months = 1
		today := time.UnixMicro(r.start).UTC()
		left := time.Date(today.Year(), today.Month()+1, 1, 0, 0, 0, 0, time.UTC).Sub(today)
		r.charge(q, 10).admits(0)
		r.at(left-tick).charge(q, 1).refuses(tick)
		r.at(left).charge(q, 1).admits(9)
	}},
	{"bucket refills evenly", func(r *rig) {
		r.charge(bucket, 10).admits(0)
		r.at(minute-tick).charge(bucket, 1).refuses(tick)
		r.at(minute+minute/2).charge(bucket, 1).admits(0)
		r.charge(bucket, 2).refuses(minute + minute/2)
		r.at(day).charge(bucket, 1).admits(9)
	}},
	{"bucket keeps fractions", func(r *rig) {
		q := window(7, hour).WithBurst(7) // a unit takes 514,285,714.29 microseconds
		r.charge(q, 7).admits(0)
		r.charge(q, 1).refuses(514_285_715 * tick)
		r.at(514_285_715*tick).charge(q, 1).admits(0)
		r.at(hour-tick).charge(q, 6).refuses(tick)
		r.at(hour).charge(q, 6).admits(0)
	}},
	{"slow bucket outlives its debt", func(r *rig) {
		q := window(1, day).WithBurst(5)
		r.charge(q, 5).admits(0)
		r.at(5*day-tick).charge(q, 5).refuses(tick)
	}},
	{"lowered rate keeps the debt", func(r *rig) {
		slow := window(1, hour).WithBurst(10)
		r.charge(withLimit(slow, 10), 10).admits(0)
		r.at(minute).charge(slow, 1).refuses(59 * minute)
		r.at(3*hour).charge(slow, 1).admits(2)
	}},
	{"stamps out of order earn one refill", func(r *rig) {
		r.charge(bucket, 10).admits(0)
		r.at(minute).charge(bucket, 1).admits(0)
		r.at(0).charge(bucket, 1).refuses(2 * minute)
		r.at(minute).charge(bucket, 1).refuses(minute)
	}},
	{"sliding window weighs the one before", func(r *rig) {
		r.at(30*minute).charge(sliding, 10).admits(0)
		r.at(hour).charge(sliding, 1).refuses(tick)
		r.at(90*minute).charge(sliding, 5).admits(0)
		r.at(150*minute).peek(sliding, 1).leaves(8)
		r.at(3*hour).peek(sliding, 1).leaves(10)
	}},
	{"sliding window from the first hit", func(r *rig) {
		q := counted(quota.SlidingWindow, quota.FirstHit, 10, hour)
		r.at(30*minute).charge(q, 10).admits(0)
		r.at(90*minute).peek(q, 1).leaves(0)
		r.at(2*hour).charge(q, 1).admits(4)
	}},
	{"log lapses hit by hit", func(r *rig) {
		r.charge(hitLog, 3).admits(7)
		r.at(10*minute).charge(hitLog, 3).admits(4)
		r.at(20*minute).charge(hitLog, 4).admits(0)
		r.charge(hitLog, 3).refuses(40 * minute)
		r.charge(hitLog, 4).refuses(50 * minute)
		r.at(hour-tick).charge(hitLog, 1).refuses(tick)
		r.at(hour).charge(hitLog, 1).admits(2)
	}},
	{"longest log", func(r *rig) {
		q := withLimit(hitLog, quota.MaxLogLimit)
		for i := int64(1); i <= q.Limit && !r.t.Failed(); i++ {
			r.at(time.Duration(i)*tick).charge(q, 1).admits(q.Limit - i)
		}
		r.at(hour).charge(q, 5000).refuses(5000 * tick)
		r.at(hour+5000*tick).charge(q, 5000).admits(0)
	}},
	{"periods expire apart", func(r *rig) {
		short := window(10, time.Second)
		r.charge(fixed, 10).admits(0)
		for since := minute; since < hour; since += 7 * minute {
			r.at(since).charge(short, 10).admits(0)
			r.charge(fixed, 1).refuses(hour - since)
		}
	}},
	{"ended window is kept for a clock that steps back", func(r *rig) {
		r.charge(fixed, 10).admits(0)
		r.at(hour+900*time.Millisecond).peek(fixed, 1).leaves(10)
		r.at(hour-tick).charge(fixed, 1).refuses(tick)
	}},
	{"shortest and longest periods", func(r *rig) {
		for _, period := range []time.Duration{quota.MinPeriod, quota.MaxPeriod} {
			q := window(1, period)
			r.at(0).charge(q, 1).admits(0)
			r.at(period-tick).charge(q, 1).refuses(tick)
			r.at(period).charge(q, 1).admits(0)
		}
	}},
	{"largest bucket", func(r *rig) {
		q := window(quota.MaxAmount, day).WithBurst(quota.MaxAmount)
		r.charge(q, quota.MaxAmount).admits(0)
		r.at(tick).peek(q, 1).leaves(11_574)
		r.at(8*hour).charge(q, 1).admits(quota.MaxAmount/3 - 1)
	}},
	{"largest sliding window", func(r *rig) {
		q := withLimit(sliding, quota.MaxAmount)
		r.charge(q, quota.MaxAmount).admits(0)
		r.at(80*minute).charge(q, 1).admits(quota.MaxAmount/3 - 1)
	}},
	{"late refund misses the next window", func(r *rig) {
		receipt := r.charge(fixed, 5).receipt()
		r.at(hour).refund(fixed, 5, receipt).admits(10)
		r.at(hour+minute).charge(fixed, 10).admits(0)
		r.refund(fixed, 5, receipt).admits(0)
		r.charge(fixed, 1).refuses(hour)
	}},
	{"refund reaches the sliding window before", func(r *rig) {
		receipt := r.charge(sliding, 10).receipt()
		r.at(90*minute).charge(sliding, 2).admits(3)
		r.refund(sliding, 6, receipt).admits(6)
	}},
	{"refund finds its hit", func(r *rig) {
		receipt := r.charge(hitLog, 3).receipt()
		r.at(10*minute).charge(hitLog, 7).admits(0)
		r.refund(hitLog, 5, receipt).admits(3)
		r.refund(hitLog, 5, receipt).admits(3)
		r.charge(hitLog, 4).refuses(hour)
	}},
	{"late refund misses a refilled bucket", func(r *rig) {
		receipt := r.charge(bucket, 10).receipt()
		r.at(hour).charge(bucket, 10).admits(0)
		r.refund(bucket, 10, receipt).admits(0)
	}},
	{"booked window admits nobody early", func(r *rig) {
		r.charge(fixed, 10).admits(0)
		booked := r.do(store.Charge, fixed, 4, r.instant(hour)).admits(6)
		booked.check("Now", booked.Now, r.instant(hour))
		r.do(store.Charge, fixed, 7, r.instant(hour)).refuses(hour)
		r.at(20*minute).charge(fixed, 1).refuses(40 * minute)
		r.at(hour).charge(fixed, 6).admits(0)
	}},
	{"booked hit counts until it lapses", func(r *rig) {
		r.charge(hitLog, 10).admits(0)
		r.do(store.Charge, hitLog, 4, r.instant(hour)).admits(6)
		r.at(30*minute).charge(hitLog, 1).refuses(30 * minute)
		r.at(2*hour-tick).charge(hitLog, 7).refuses(tick)
	}},
	{"booked sliding window", func(r *rig) {
		r.charge(sliding, 10).admits(0)
		r.do(store.Charge, sliding, 5, r.instant(90*minute)).admits(0)
		r.at(30*minute).charge(sliding, 1).refuses(hour + tick)
	}},
	{"reservation returns only when last in line", func(r *rig) {
		deep := bucket.Overdraft(5 * minute)
		r.charge(deep, 12).admits(3)
		r.charge(deep, 1).admits(2)
		r.refund(bucket, 2, quota.Reserved(r.instant(2*minute)))
		r.charge(bucket, 1).refuses(4 * minute)
		r.refund(bucket, 1, quota.Reserved(r.instant(3*minute)))
		r.charge(bucket, 1).refuses(3 * minute)
	}},
	{"bucket in debt", func(r *rig) {
		r.charge(bucket, 10).admits(0)
		debt := r.charge(bucket.Overdraft(5*minute), 3).admits(2)
		due := bucket.Due(debt.State, debt.Now)
		debt.check("due", due, r.instant(3*minute))
		r.charge(bucket, 1).refuses(4 * minute)
		r.refund(bucket, 3, due).admits(0)
		r.charge(bucket, 1).refuses(minute)
	}},
}

// forEveryWay holds of 10 a day, however it is counted.
var forEveryWay = []struct {
	name string
	test func(*rig, quota.Quota)
}{
	{"force goes past the limit", func(r *rig, q quota.Quota) {
		r.do(store.Force, q, 8, 0).admits(2)
		r.do(store.Force, q, 8, 0).is(false, true).leaves(0)
		r.peek(withLimit(q, 20), 1).leaves(4)
	}},
	{"peek spends nothing", func(r *rig, q quota.Quota) {
		r.peek(q, 10).is(true, false).leaves(10)
		r.charge(q, 6).admits(4)
		r.peek(q, 5).is(false, false).leaves(4)
		r.charge(q, 4).admits(0)
	}},
	{"refund", func(r *rig, q quota.Quota) {
		r.refund(q, 5, 0).admits(10)
		receipt := r.charge(q, 10).admits(0).receipt()
		r.refund(q, 3, receipt).admits(3)
		r.refund(q, 2, 0).admits(5)
		r.refund(q, quota.MaxAmount, receipt).admits(10)
		r.charge(q, 10).admits(0)
	}},
	{"reset", func(r *rig, q quota.Quota) {
		r.do(store.Reset, q, 0, 0).admits(10)
		r.charge(q, 10).admits(0)
		r.do(store.Reset, q, 0, 0).admits(10)
		r.charge(q, 10).admits(0)
	}},
	{"limit 0", func(r *rig, q quota.Quota) {
		if q.Algorithm == quota.TokenBucket {
			q.Burst = 1
		}
		none := withLimit(q, 0)
		r.charge(none, 1).refuses(quota.Never)
		r.charge(none, 0).refuses(quota.Never)
		r.do(store.Force, none, 1, 0).is(false, true)
		r.at(hour).charge(none, 1).refuses(quota.Never)
	}},
	{"cost 0", func(r *rig, q quota.Quota) {
		r.charge(q, 0).admits(10)
		r.charge(q, 10).admits(0)
		r.charge(q, 0).is(false, false)
	}},
	{"cost above the capacity", func(r *rig, q quota.Quota) {
		r.charge(q, 5).admits(5)
		r.charge(q, 11).refuses(quota.Never)
		r.charge(q, quota.MaxAmount).refuses(quota.Never).leaves(5)
	}},
	{"only spending opens a window", func(r *rig, q quota.Quota) {
		r.peek(q, 1)
		r.charge(q, 0)
		r.charge(q, 11)
		r.refund(q, 1, 0)
		first := r.at(hour).charge(q, 1)
		fresh := newOp(store.Charge, q, 1)
		fresh.Key = []byte("bob")
		first.check("State", first.State, r.call(fresh)[0].State)
	}},
	{"changed limit keeps the tally", func(r *rig, q quota.Quota) {
		r.charge(q, 8).admits(2)
		r.charge(withLimit(q, 5), 1).is(false, false)
		r.charge(withLimit(q, 20), 1).admits(11)
		r.charge(q, 1).admits(0)
	}},
	{"clock steps back", func(r *rig, q quota.Quota) {
		ahead := r.at(day+hour).charge(q, 9).admits(1)
		behind := r.at(hour).charge(q, 1).admits(0)
		behind.check("the key's time", behind.State.Time, ahead.State.Time)
		r.charge(q, 1).is(false, false)
		r.at(day+hour).charge(q, 1).is(false, false)
	}},
	{"At in the past is now", func(r *rig, q quota.Quota) {
		a := r.at(hour).do(store.Charge, q, 1, r.instant(0)).admits(9)
		a.check("Now", a.Now, r.instant(hour))
	}},
	{"largest numbers", func(r *rig, q quota.Quota) {
		if q.Limit = quota.MaxAmount; q.Algorithm == quota.SlidingLog {
			q.Limit = quota.MaxLogLimit
		}
		r.charge(q, q.Limit-1).admits(1)
		r.charge(q, 2).is(false, false)
		r.charge(q, 1).admits(0)
		for range 12 { // past 2^53, were it not to saturate
			a := r.do(store.Force, q, quota.MaxAmount, 0).is(false, true).leaves(0)
			a.check("Used < 2^53", a.State.Used < 1<<53, true)
		}
	}},
	{"concurrent callers get exactly the limit", concurrentCallers},
}
