package storetest

import (
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

const (
	enforcing store.Flags = 1
	shadow    store.Flags = 1 << 31
)

// member is a charge of 1 with flags.
func member(q quota.Quota, key string, veto, unless store.Flags) store.Op {
	op := newOp(store.Charge, q, 1)
	op.Key, op.Veto, op.Unless = []byte(key), veto, unless
	return op
}

func grouped(q quota.Quota, key string) store.Op { return member(q, key, enforcing, enforcing) }

var calls = []testCase{
	{"all or none", func(r *rig) {
		for _, shared := range everyWay(10) {
			each := withLimit(shared, 1)
			r.call(grouped(shared, "all"), grouped(each, "ann"))[0].admits(9)
			for range 10 {
				a := r.call(grouped(shared, "all"), grouped(each, "ann"))
				a[0].is(true, false).leaves(9)
				a[1].is(false, false)
			}
			r.call(grouped(each, "bob"), grouped(shared, "all"))[1].admits(8)
		}
	}},
	{"without flags each stands alone", func(r *rig) {
		a := r.call(member(withLimit(fixed, 0), "ann", 0, 0), member(fixed, "bob", 0, 0))
		a[0].is(false, false)
		a[1].admits(9)
	}},
	{"dependent group", func(r *rig) {
		call := func() []answer {
			return r.call(
				member(withLimit(fixed, 1), "strict", shadow, shadow|enforcing),
				member(hitLog, "loose", shadow, shadow|enforcing),
				member(bucket, "follower", 0, enforcing),
				grouped(withLimit(fixed, 2), "enforced"))
		}
		call()[1].admits(9)
		a := call() // the shadow group refuses, which holds back only itself
		a[0].is(false, false)
		a[1].is(true, false).leaves(9)
		a[2].admits(8)
		a[3].admits(0)
		a = call()
		a[2].is(true, false).leaves(8)
		a[3].is(false, false)
	}},
	{"every kind yields to a flag", func(r *rig) {
		r.charge(fixed, 5).admits(5)
		for _, kind := range []store.Kind{store.Force, store.Refund, store.Reset} {
			op, veto := grouped(fixed, "ann"), grouped(withLimit(fixed, 0), "bob")
			op.Kind, veto.Kind = kind, store.Peek
			r.call(op, veto)[0].is(true, false).leaves(5)
		}
		own := grouped(fixed, "ann")
		own.Kind, own.Cost = store.Force, 6
		r.call(own)[0].is(false, false).leaves(5)
	}},
	{"force vetoes and still lands", func(r *rig) {
		force := member(fixed, "ann", enforcing, 0)
		force.Kind, force.Cost = store.Force, 11
		a := r.call(force, grouped(fixed, "bob"))
		a[0].is(false, true)
		a[1].is(true, false).leaves(10)
	}},
	{"empty and large calls", func(r *rig) {
		r.call()
		ops := make([]store.Op, 300)
		for i := range ops {
			ops[i] = grouped(everyWay(2)[i%7], strconv.Itoa(i))
		}
		for left := int64(1); left >= 0; left-- {
			for _, a := range r.call(ops...) {
				a.admits(left)
			}
		}
	}},
	{"keys and tallies are distinct", func(r *rig) {
		q, long := withLimit(fixed, 1), strings.Repeat("k", 4096)
		for _, fits := range []bool{true, false} {
			for _, names := range [][]string{nil, {""}, {"a"}, {"ab"}, {"a", "b"}} {
				for _, key := range []string{"", "\x00", "\x00\x00", "a", "A", "a ", "b", "ab", "a:b", "{a}", "\xff", "\xfe", long, long + "k"} {
					op := grouped(q, key)
					op.Tally = store.NewTally(&q, names...)
					r.call(op)[0].is(fits, fits)
				}
			}
		}
	}},
	{"an operation can be used again", func(r *rig) {
		op := grouped(fixed, "ann")
		op.Result = store.Result{State: quota.State{Used: 99}, Now: 1, Degraded: true}
		op = r.call(op)[0].admits(9).Op
		copy(op.Key, "bob")
		op = r.call(op)[0].admits(9).Op
		op.Cost = 10
		r.call(op)[0].is(false, false)
		r.charge(fixed, 1).admits(8)
	}},
	{"concurrent groups are all or none", func(r *rig) {
		shared, each := withLimit(hitLog, 150), withLimit(fixed, 25)
		admitted := race(func(caller int) bool {
			ops := []store.Op{grouped(shared, "all"), grouped(each, strconv.Itoa(caller)), grouped(withLimit(fixed, 1000), "total")}
			ops[0], ops[caller%3] = ops[caller%3], ops[0] // other orders must not deadlock
			return r.call(ops...)[0].Applied
		})
		var spent int64
		for caller := range callers {
			spent += r.call(member(withLimit(fixed, 0), strconv.Itoa(caller), 0, 0))[0].State.Used
		}
		total := r.call(grouped(withLimit(fixed, 1000), "total"))[0].admits(1000 - 151)
		total.check("admitted", admitted, shared.Limit).check("the callers' sum", spent, shared.Limit)
	}},
	{"random calls match a model", matchesModel},
}

const callers = 8

// race has each caller try 50 times, and counts the successes.
func race(try func(caller int) bool) int64 {
	var successes atomic.Int64
	var wg sync.WaitGroup
	for caller := range callers {
		wg.Go(func() {
			for range 50 {
				if try(caller) {
					successes.Add(1)
				}
			}
		})
	}
	wg.Wait()
	return successes.Load()
}

func concurrentCallers(r *rig, q quota.Quota) {
	q.Limit = 250
	admitted := race(func(int) bool {
		r.now.Add(1)
		return r.charge(q, 1).Applied
	})
	r.peek(q, 1).leaves(0).check("admitted", admitted, q.Limit)
}
