package storetest

import (
	"strconv"
	"sync/atomic"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

const second = time.Second

func leases(limit int64, lease time.Duration) quota.Quota {
	return counted(quota.Leases, quota.FirstHit, limit, lease)
}

func memberOp(kind store.Kind, q quota.Quota, member string) store.Op {
	op := newOp(kind, q, 0)
	op.Member = []byte(member)
	return op
}

func flagged(op store.Op, key string, veto, unless store.Flags) store.Op {
	op.Key, op.Veto, op.Unless = []byte(key), veto, unless
	return op
}

func (r *rig) on(kind store.Kind, q quota.Quota, member string) answer {
	r.t.Helper()
	return r.call(memberOp(kind, q, member))[0]
}

func (r *rig) queue(q quota.Quota, member string, arrival time.Duration) answer {
	r.t.Helper()
	op := memberOp(store.Queue, q, member)
	op.At = r.instant(arrival)
	return r.call(op)[0]
}

func (r *rig) grant(q quota.Quota, member string, wants int64) answer {
	r.t.Helper()
	op := memberOp(store.Grant, q, member)
	op.Cost = wants
	return r.call(op)[0].is(true, true)
}

func (a answer) uses(used int64) answer {
	a.t.Helper()
	return a.check("used", a.Quota.Used(a.State, a.Now), used)
}

func (a answer) gets(granted int64) answer {
	a.t.Helper()
	return a.check("Granted", a.Granted, granted)
}

func (a answer) resets(after time.Duration) answer {
	a.t.Helper()
	return a.check("reset", a.Quota.Reset(a.State, a.Now), after)
}

var sets = []testCase{
	{"leases lapse, renew and release", func(r *rig) {
		q := leases(2, minute)
		r.on(store.Probe, q, "").is(true, false).leaves(2).resets(0)
		r.on(store.Acquire, q, "a").admits(1)
		r.at(10*second).on(store.Acquire, q, "b").admits(0).resets(minute)
		r.on(store.Acquire, q, "c").refuses(50 * second)
		r.on(store.Probe, q, "a").is(true, false)
		r.on(store.Renew, q, "c").is(false, false)
		r.at(minute-tick).on(store.Renew, q, "a").admits(0)
		r.on(store.Probe, q, "").refuses(10*second + tick)
		r.at(70*second).on(store.Renew, q, "b").is(false, false).leaves(1)
		r.on(store.Release, q, "a").admits(2)
		r.on(store.Release, q, "a").is(false, true).leaves(2)
	}},
	{"another limit or lease keeps the holders", func(r *rig) {
		for i, member := range []string{"", "b", "c"} {
			r.at(time.Duration(i)*second).on(store.Acquire, leases(3, minute), member).admits(int64(2 - i))
		}
		lower := leases(2, hour)
		r.on(store.Probe, lower, "").refuses(59 * second).uses(3)
		r.on(store.Acquire, lower, "").admits(0).resets(hour)
		r.at(30*minute).on(store.Probe, lower, "").leaves(1)
		r.on(store.Acquire, leases(0, hour), "d").refuses(quota.Never)
	}},
	{"distinct values in a window", func(r *rig) {
		for i, end := range []time.Duration{day + hour, day, day} {
			q := everyWay(2)[i]
			r.at(hour).on(store.Acquire, q, "a").admits(1)
			r.at(2*hour).on(store.Acquire, q, "b").admits(0).resets(end - 2*hour)
			r.on(store.Acquire, q, "a").admits(0)
			r.at(end-tick).on(store.Acquire, q, "c").refuses(tick)
			r.at(end).on(store.Acquire, q, "c").admits(1).resets(day)
		}
	}},
	{"distinct values in any period", func(r *rig) {
		q := withLimit(hitLog, 2)
		r.on(store.Acquire, q, "a").admits(1)
		r.at(10*minute).on(store.Acquire, q, "b").admits(0)
		r.at(20*minute).on(store.Acquire, q, "a").admits(0)
		r.at(hour).on(store.Acquire, q, "c").refuses(10 * minute)
	}},
	{"reset forgets a set", func(r *rig) {
		for _, q := range []quota.Quota{leases(10, hour), fixed, hitLog} {
			r.on(store.Acquire, q, "a").admits(9)
			r.call(flagged(newOp(store.Reset, q, 0), "ann", 0, enforcing), grouped(withLimit(bucket, 0), "bob"))[0].is(true, false)
			r.on(store.Acquire, q, "b").admits(8)
			r.do(store.Reset, q, 0, 0).admits(10)
			r.on(store.Renew, q, "a").is(false, false).leaves(10)
		}
	}},
	{"waiters enter in order of arrival", func(r *rig) {
		q := leases(1, minute)
		r.queue(q, "holder", 0).admits(0)
		r.queue(q, "late", 3*tick).refuses(minute).uses(1)
		r.queue(q, "early", 2*tick).is(false, false).uses(1)
		r.on(store.Queue, q, "late").is(false, false).uses(2)
		r.on(store.Release, q, "holder").is(true, true).uses(2)
		r.on(store.Acquire, q, "jumper").refuses(store.Patience)
		r.queue(q, "late", 3*tick).is(false, false).uses(1)
		r.queue(q, "early", 2*tick).admits(0).uses(1)
		r.on(store.Release, q, "late").is(false, true).uses(1)
	}},
	{"a place in line lapses", func(r *rig) {
		q := leases(1, minute)
		r.call(flagged(memberOp(store.Queue, q, "first"), "ann", 0, enforcing), grouped(withLimit(fixed, 0), "bob"))[0].is(true, false)
		r.at(store.Patience-tick).on(store.Queue, q, "second").is(false, false)
		r.at(store.Patience).on(store.Queue, q, "second").admits(0)
	}},
	{"waiters that arrive together have one order in every set", func(r *rig) {
		q, ranks := leases(0, minute), map[int64]bool{}
		rank := func(key string, i int) int64 {
			op := flagged(memberOp(store.Queue, q, strconv.Itoa(i)), key, 0, 0)
			op.At = r.start
			return r.call(op)[0].State.Used
		}
		for i := range 20 {
			rank("one", i)
			rank("other", 19-i)
		}
		for i := range 20 {
			ranks[rank("one", i)] = rank("one", i) == rank("other", i)
		}
		for i := range int64(20) {
			if !ranks[i] {
				r.t.Errorf("place %d is not one waiter's in both sets", i)
			}
		}
	}},
	{"grants never sum above the limit", func(r *rig) {
		q := leases(120, minute)
		r.grant(q, "a", 100).gets(100).uses(100)
		r.at(second).grant(q, "b", 50).gets(20).uses(120)
		r.grant(q, "c", 1).gets(0)
		r.on(store.Renew, q, "c").admits(0)
		r.grant(q, "a", 60).gets(60).uses(80)
		r.grant(withLimit(q, 50), "b", 50).gets(0).uses(60)
		r.at(30*second).grant(q, "b", 500).gets(60)
		r.at(minute).on(store.Renew, q, "b").admits(0)
		r.at(61*second).on(store.Probe, q, "").uses(60)
		r.on(store.Release, q, "b").admits(120)
	}},
	{"leases are all or none with counters", func(r *rig) {
		q := leases(1, hour)
		for i := range 8 { // on a Cluster, keys have different tags
			key, user := strconv.Itoa(i), "user"+strconv.Itoa(i)
			acquire := func(member string, limit int64) []answer {
				return r.call(flagged(memberOp(store.Acquire, q, member), key, enforcing, enforcing), grouped(withLimit(fixed, limit), user))
			}
			acquire("a", 0)[0].is(true, false).leaves(1)
			acquire("b", 10)[0].admits(0)
			acquire("c", 10)[1].is(true, false).leaves(9)
			acquire("b", 1)[0].is(true, false)
			r.call(flagged(memberOp(store.Renew, q, "b"), key, 0, 0))[0].admits(0)
		}
	}},
	{"concurrent holders stay within the limit", func(r *rig) {
		var held, next atomic.Int64
		race(func(caller int) bool {
			member := strconv.FormatInt(next.Add(1), 10)
			ops := []store.Op{
				flagged(memberOp(store.Acquire, leases(3, hour), member), "all", enforcing, enforcing),
				flagged(memberOp(store.Acquire, leases(2, hour), member), strconv.Itoa(caller%2), enforcing, enforcing),
			}
			if !r.call(ops...)[0].Applied {
				return false
			}
			if n := held.Add(1); n > 3 {
				r.t.Errorf("%d holders", n)
			}
			r.on(store.Probe, leases(1, hour), "") // so that holders overlap
			held.Add(-1)
			ops[0].Kind, ops[1].Kind = store.Release, store.Release
			return r.call(ops...)[0].is(true, true).Applied
		})
		for _, key := range []string{"all", "0", "1"} {
			r.call(flagged(memberOp(store.Probe, leases(1, hour), ""), key, 0, 0))[0].uses(0)
		}
	}},
	{"a marker is redeemed once, in time", func(r *rig) {
		q := leases(1, minute)
		r.on(store.Redeem, q, "a").is(false, false)
		r.on(store.Extend, q, "a").is(false, false)
		r.call(memberOp(store.Issue, q, "a"), memberOp(store.Issue, q, "b"), memberOp(store.Issue, q, "c"))[2].is(true, true)
		r.call(flagged(memberOp(store.Redeem, q, "a"), "bob", 0, 0))[0].is(false, false)
		r.at(minute-tick).on(store.Redeem, q, "a").is(true, true)
		r.on(store.Redeem, q, "a").is(false, false)
		r.on(store.Extend, q, "b").is(true, true)
		r.at(minute).on(store.Redeem, q, "c").is(false, false)
		r.at(2*minute-2*tick).on(store.Redeem, q, "b").is(true, true)
		r.call(flagged(memberOp(store.Issue, q, "d"), "ann", 0, enforcing), grouped(withLimit(fixed, 0), "bob"))[0].is(true, false)
		r.on(store.Redeem, q, "d").is(false, false)
	}},
	{"of concurrent settlements one takes effect", func(r *rig) {
		const tickets = 50
		var settled [tickets]atomic.Int64
		var turns [callers]int
		refunds := make([]store.Op, 4)
		for i, q := range []quota.Quota{fixed, bucket.WithBurst(100), sliding, hitLog} {
			refunds[i] = flagged(newOp(store.Charge, withLimit(q, 100), 100), "user"+strconv.Itoa(i), 0, enforcing)
			refunds[i].At = r.call(refunds[i])[0].admits(0).receipt()
			refunds[i].Kind, refunds[i].Cost = store.Refund, 1
		}
		for i := range tickets {
			r.on(store.Issue, leases(1, hour), strconv.Itoa(i))
		}
		r.at(tick)
		race(func(caller int) bool {
			i := turns[caller]
			turns[caller]++
			force, charge := grouped(withLimit(fixed, 1000), "forced"), grouped(withLimit(fixed, 1000), "charged")
			force.Kind, charge.Veto = store.Force, 0
			redeem := flagged(memberOp(store.Redeem, leases(1, hour), strconv.Itoa(i)), "ann", enforcing, 0)
			if r.call(append([]store.Op{force, charge, redeem}, refunds...)...)[2].Applied {
				settled[i].Add(1)
			}
			return false
		})
		for i := range settled {
			if n := settled[i].Load(); n != 1 {
				r.t.Errorf("ticket %d was settled %d times", i, n)
			}
		}
		for _, op := range append(refunds, grouped(fixed, "forced"), grouped(fixed, "charged")) {
			op.Kind, op.At = store.Peek, 0
			r.call(op)[0].uses(tickets)
		}
	}},
	{"random calls on members match a model", membersMatchModel},
}
