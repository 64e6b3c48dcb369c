package guard

import (
	"slices"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

const (
	// maxHorizon is how long a chunk is meant to last, or a tenth of the limit's span if that is less.
	maxHorizon = second / 10
	// minHorizon keeps from leasing a limit that turns over in a few round trips.
	minHorizon = second / 200
	// chunkLife is the longest that any node spends a chunk.
	chunkLife = 3 * maxHorizon
	// busyAsks is how many calls in a horizon make a key busy.
	busyAsks = 8
	// wasteShare holds what a node wastes of a bucket's rate, in chunks that it cannot return, to one part in so many.
	wasteShare = 100
	// maxRest bounds how long a key goes without chunks for that reason.
	maxRest = 60 * second
)

// chunk is units that the backend has been charged for. Its sight is of that charge.
type chunk struct {
	sight
	left  int64
	until quota.Time
	// epoch is the budget's when the chunk was asked for.
	epoch uint32
}

// usable is how much of c may be spent at now.
//
// A bucket drains units in the order in which they were charged. One that has
// begun to drain may be charged again, so spending it would exceed the burst.
func (c *chunk) usable(q *quota.Quota, now quota.Time) int64 {
	switch {
	case now >= c.until:
		return 0
	case q.Algorithm == quota.TokenBucket:
		return c.undrained(q, now)
	default:
		return c.left
	}
}

func (c *chunk) undrained(q *quota.Quota, now quota.Time) int64 {
	return max(min(c.left, q.Advance(c.state, c.latest(now)).Used-1), 0)
}

// budget is what this node holds of one key under one limit. Its shard's lock guards it.
type budget struct {
	shard *budgetShard
	// op is a charge of the key, which nobody changes.
	op      store.Op
	horizon quota.Time
	chunks  []*chunk
	// epoch counts resets, which void the chunks.
	epoch uint32
	// seen is the backend's answer to the latest take.
	seen sight
	// ahead is what was used before that take.
	ahead int64
	// low is the holding at which the next chunk is fetched.
	low int64
	// refilled, if not nil, is closed when the take in flight has ended.
	refilled chan struct{}

	// demand is of the horizon that began at since, and of the one before.
	demand [2]struct{ asks, units int64 }
	since  quota.Time
	// keep is until when the budget stays open: a second after the key was last busy.
	keep quota.Time
	// cost is that of the latest charge.
	cost int64
	// own is a bucket as only this node's admissions have filled it, on this node's clock.
	own quota.State

	// Until dry the backend is known to have nothing, or if pacing too little to be worth a call.
	dry    quota.Time
	pacing bool
	// Until rest the key is counted exactly.
	rest quota.Time
}

func horizonOf(q *quota.Quota) quota.Time {
	span := q.Period.Microseconds()
	if q.Algorithm == quota.TokenBucket {
		span = q.Expires(quota.State{Used: q.Capacity()})
	}
	return min(span/10, maxHorizon)
}

// pause is how long a node lets a spent bucket or sliding window regain units before it takes them.
func (b *budget) pause() quota.Time { return b.horizon / 8 }

func (b *budget) ask(cost int64, now quota.Time) {
	if age := now - b.since; age >= b.horizon {
		if b.demand[1] = b.demand[0]; age >= 2*b.horizon {
			clear(b.demand[1:])
		}
		clear(b.demand[:1])
		b.since = now
	}
	d := &b.demand[0]
	d.asks, d.units, b.cost = d.asks+1, min(d.units+cost, quota.MaxAmount), max(cost, 1)
	if d.asks == busyAsks {
		b.keep = now + second
	}
}

// retract undoes ask for a charge that another limit held back.
func (b *budget) retract(cost int64) {
	d := &b.demand[0]
	d.asks, d.units = max(d.asks-1, 0), max(d.units-cost, 0)
}

func (b *budget) busy(now quota.Time) bool {
	return now >= b.rest && max(b.demand[0].asks, b.demand[1].asks) >= busyAsks
}

// wanted is a horizon's demand.
func (b *budget) wanted() int64 { return max(b.demand[0].units, b.demand[1].units) }

// admitted notes units that this node let through or, if negative, got back.
func (b *budget) admitted(units int64, now quota.Time) {
	if q := b.op.Quota; q.Algorithm == quota.TokenBucket {
		if b.own = q.Advance(b.own, now).Spend(units); b.own.Used <= 0 {
			b.own = quota.State{}
		}
	}
}

// pay judges op by the chunks, and sets its cost aside if it is a charge.
// It returns the chunk, or nil if none will do, and what all of them hold afterwards.
func (b *budget) pay(op *store.Op, now quota.Time) (from *chunk, held int64) {
	q := b.op.Quota
	for _, c := range b.chunks {
		n := c.usable(q, now)
		if held += n; from == nil && n >= max(op.Cost, 1) {
			b.shard.lapsed += c.left - n
			from, c.left = c, n
		}
	}
	if from == nil {
		return nil, held
	}
	if op.Kind == store.Charge {
		from.left, held = from.left-op.Cost, held-op.Cost
		if b.admitted(op.Cost, now); from.left == 0 {
			b.chunks = slices.DeleteFunc(b.chunks, func(c *chunk) bool { return c == from })
		}
	}
	at := b.seen.earliest(now)
	state := q.Advance(b.seen.state, at)
	if q.Algorithm != quota.TokenBucket && state.Time != from.state.Time {
		at, state = from.at, from.state // a refund must name the chunk's window
	}
	state.Used = max(state.Used-held, 0)
	op.Result = store.Result{State: state, Now: at, Fits: true, Applied: op.Kind == store.Charge}
	return from, held
}

// putBack undoes pay.
func (b *budget) putBack(c *chunk, cost int64, now quota.Time) {
	if b.admitted(-cost, now); c.epoch != b.epoch || cost == 0 {
		b.shard.lapsed += cost
		return
	}
	if c.left += cost; !slices.Contains(b.chunks, c) {
		b.chunks = slices.Insert(b.chunks, 0, c)
	}
}

// refuse judges op, and reports true, if the backend need not be asked to refuse it.
func (b *budget) refuse(op *store.Op, now quota.Time) bool {
	if now >= b.dry {
		return false
	}
	q, at := b.op.Quota, b.seen.latest(now)
	state := q.Advance(b.seen.state, at)
	if b.pacing { // the wait must outlast the pause
		end := b.seen.latest(b.dry)
		state = state.Spend(q.Remaining(q.Advance(state, end), end))
	}
	if q.Fits(state, at, op.Cost) {
		return false
	}
	op.Result = store.Result{State: state, Now: b.seen.earliest(now)}
	return true
}

// regained is what the limit gives back during a pause, from state at the time at.
func (b *budget) regained(state quota.State, at quota.Time) int64 {
	q := b.op.Quota
	if q.Algorithm == quota.FixedWindow {
		return 0
	}
	return q.Remaining(q.Advance(state, at+b.pause()), at+b.pause()) - q.Remaining(state, at)
}

// size is the next chunk's: a horizon's demand, but near the limit a share of
// what is left, unless this node will have spent that in a moment.
func (b *budget) size(nodes int64, now quota.Time) int64 {
	q, at, want := b.op.Quota, b.seen.earliest(now), b.wanted()
	state := q.Advance(b.seen.state, at)
	room, least := q.Remaining(state, at), want/8
	switch {
	case q.Algorithm == quota.TokenBucket:
		if b.seen.at != 0 {
			// In a bucket that is nearly empty, a chunk would drain before it could be spent.
			want = max(want, 2*b.regained(quota.State{Time: at, Used: q.Capacity()}, at)-b.ahead)
		}
	case state.Time-at < b.horizon:
		want = least * (1 + 8*(state.Time-at)/b.horizon) // it ends with the window
	}
	return max(min(want, max(room/(2*nodes), least), room), b.cost)
}

// took takes in the answer to a charge made in the given epoch. It reports whether a smaller one would fit.
func (b *budget) took(op *store.Op, trip roundTrip, epoch uint32) (again bool) {
	if epoch != b.epoch {
		return false
	}
	q := b.op.Quota
	if b.seen, b.ahead = (sight{op.State, op.Now, trip}), op.State.Used; op.Applied {
		b.ahead -= op.Cost
	}
	b.dropVoid()
	if op.Applied {
		c := &chunk{sight: b.seen, left: op.Cost, until: trip.sent + 3*b.horizon, epoch: epoch}
		if q.Algorithm != quota.TokenBucket {
			c.until = min(c.until, trip.sent+op.State.Time-op.Now)
		}
		b.chunks, b.low = append(b.chunks, c), min(op.Cost, b.wanted())/4
	}
	if q.Algorithm == quota.TokenBucket && trip.got-trip.sent > b.horizon {
		b.rest = trip.got + second // chunks would drain on their way here
	}
	room := q.Remaining(op.State, op.Now)
	b.dry, b.pacing = 0, room < min(b.regained(op.State, op.Now), b.wanted()/8)
	if room < b.cost {
		b.dry = trip.sent + min(q.Wait(op.State, op.Now, b.cost), time.Duration(maxHorizon)*time.Microsecond).Microseconds()
	}
	if b.pacing {
		b.dry = max(b.dry, trip.sent+b.pause())
	}
	return !op.Applied && room >= b.cost
}

// dropVoid forgets the chunks that the latest take shows the backend to have lost, by a reset or with its data.
func (b *budget) dropVoid() {
	q := b.op.Quota
	b.chunks = slices.DeleteFunc(b.chunks, func(c *chunk) bool {
		held := c.usable(q, b.seen.got)
		void := held > b.ahead || held > 0 && q.Algorithm != quota.TokenBucket && c.state.Time != b.seen.state.Time
		if void {
			b.shard.lapsed += c.left
		}
		return void
	})
}

// reset forgets all that the backend has forgotten.
func (b *budget) reset() {
	for _, c := range b.chunks {
		b.shard.lapsed += c.left
	}
	b.epoch++
	clear(b.demand[:])
	b.chunks, b.seen, b.own, b.dry = nil, sight{}, quota.State{}, 0
}

// retire removes the chunks that have ended, or all. It appends the refunds of what
// is left of them, which have until landed to reach the backend.
func (b *budget) retire(refunds []store.Op, all bool, now, landed quota.Time) []store.Op {
	q := b.op.Quota
	b.chunks = slices.DeleteFunc(b.chunks, func(c *chunk) bool {
		if !all && c.usable(q, now) > 0 {
			return false
		}
		back := c.left
		switch {
		case q.Algorithm == quota.FixedWindow && c.earliest(now) >= c.state.Time:
			back = 0
		case q.Algorithm != quota.TokenBucket:
		case q.Advance(b.own, landed+chunkLife).Used > 0:
			back = c.undrained(q, landed)
		default:
			// A refund makes other nodes' chunks drain sooner than they reckon, which
			// is harmless only if what was admitted keeps the bucket from emptying.
			if back = 0; q.Expires(c.state)-c.at > 2*b.horizon { // else they have drained by now, or soon will
				b.rest = max(b.rest, now+min(q.Expires(quota.State{Used: c.left}), maxRest/wasteShare)*wasteShare)
			}
		}
		if b.shard.lapsed += c.left - back; back > 0 {
			op := b.op
			op.Kind, op.Cost, op.At = store.Refund, back, c.state.Time
			refunds = append(refunds, op)
		}
		return true
	})
	return refunds
}

func (b *budget) idle(now quota.Time) bool {
	return len(b.chunks) == 0 && b.refilled == nil && now >= max(b.keep, b.rest)
}
