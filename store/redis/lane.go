package redis

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/store/internal/guard"
)

const (
	// maxBatch, in operations, keeps a script to about a millisecond.
	maxBatch = 512
	// maxWaiting is how many operations a lane holds unsent.
	maxWaiting = 16384
	// A lane has one batch out, which makes the next as large as can be. Another
	// follows it, up to maxSenders, only if that is full or the store is far away.
	maxSenders = 4
	farAway    = time.Millisecond
	// For crowdedFor after any lane's batch was shared, a sender yields up to maxYields times before the next.
	crowdedFor = 10 * time.Millisecond
	maxYields  = 8

	never = time.Duration(math.MaxInt64)
)

var (
	errNoAnswer    = fmt.Errorf("no answer from the store: %w", context.DeadlineExceeded)
	errExpired     = notSent(context.DeadlineExceeded)
	errUnconnected = notSent(errors.New("not connected yet"))
	errClosed      = notSent(errors.New("the store is closed"))
)

// lane sends the calls for one hash tag in batches, and answers each by its
// deadline. One timer serves all of them.
type lane struct {
	backend *backend
	index   int
	wake    chan struct{}
	// down is why calls are turned away, until a probe finds the server well. It is set under mu.
	down atomic.Pointer[error]

	mu      sync.Mutex
	waiting []*call
	size    int // of waiting, in operations
	// sent is each sender's calls, of which the expired are nil.
	sent          [maxSenders][]*call
	senders, idle int
	lastSend      time.Duration
	timer         *time.Timer
	alarm         time.Duration // when timer is due
}

var calls = sync.Pool{New: func() any { return &call{done: make(chan struct{}, 1)} }}

func newCall(deadline time.Duration) *call {
	c := calls.Get().(*call)
	c.ops, c.shapes, c.replySize, c.alone, c.deadline = c.ops[:0], c.shapes[:0], 0, false, deadline
	c.shortest, c.tied = never, false
	return c
}

func (c *call) release() {
	c.reply, c.err = "", nil
	calls.Put(c)
}

func (c *call) fail(err error) {
	c.err = err
	c.done <- struct{}{}
}

// submit queues c, which is done by its deadline.
func (l *lane) submit(c *call, now time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch down := l.down.Load(); {
	case down != nil:
		c.fail(*down)
		return
	case c.deadline <= now:
		c.fail(errExpired)
		return
	case l.size+len(c.ops) > maxWaiting:
		c.fail(guard.ErrBusy)
		return
	}
	l.waiting, l.size = append(l.waiting, c), l.size+len(c.ops)
	l.arm(c.deadline, now)
	if l.idle < l.senders && l.size < maxBatch && !c.alone && now-l.lastSend < farAway {
		return
	}
	l.lastSend = now
	if l.idle > 0 {
		l.idle--
		l.wake <- struct{}{}
	} else if l.senders < maxSenders {
		sent := &l.sent[l.senders]
		l.senders++
		l.backend.workers.Go(func() { l.send(sent) })
	}
}

func (l *lane) arm(deadline, now time.Duration) {
	if deadline >= l.alarm {
		return
	}
	if l.alarm = deadline; l.timer == nil {
		l.timer = time.AfterFunc(deadline-now, l.expire)
	} else {
		l.timer.Reset(deadline - now)
	}
}

// expire fails the calls that are due, and those about to be, so that it runs seldom even in an outage.
func (l *lane) expire() {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, next := l.backend.elapsed(), never
	due := func(c *call, err error) bool {
		if c.deadline > now+min(l.backend.timeout/100, time.Millisecond) {
			next = min(next, c.deadline)
			return false
		}
		c.fail(err)
		return true
	}
	l.size = 0
	l.waiting = slices.DeleteFunc(l.waiting, func(c *call) bool { return due(c, errExpired) })
	for _, c := range l.waiting {
		l.size += len(c.ops)
	}
	for _, sent := range l.sent {
		for i, c := range sent {
			if c != nil && due(c, errNoAnswer) {
				sent[i] = nil
			}
		}
	}
	l.alarm = never
	l.arm(next, now)
}

// shut turns calls away with err, those that wait too, and reports whether the lane was open.
func (l *lane) shut(err error) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.waiting {
		c.fail(err)
	}
	l.waiting, l.size = nil, 0
	return l.down.Swap(&err) == nil
}

// send is a sender's life.
func (l *lane) send(sent *[]*call) {
	var (
		b        batch
		ends     []int // of each call's part of the reply
		answered []*call
		stem     string
		known    *session
	)
	for {
		s := l.backend.session.Load()
		if s != known {
			known, stem = s, s.stem(l.index)
		}
		b.reset(stem)
		l.gather()
		if ends = l.take(&b, sent, ends[:0]); len(ends) == 0 {
			if _, open := <-l.wake; !open {
				return
			}
			continue
		}
		reply, err := l.exchange(s, &b)
		if len(ends) > 1 {
			l.backend.crowded.Store(int64(l.backend.elapsed()))
		}

		l.mu.Lock()
		answered, *sent = *sent, answered[:0]
		l.mu.Unlock()
		start := timeSize
		for i, c := range answered {
			if c != nil {
				if c.err = err; err == nil {
					c.now, c.reply = number(reply), reply[start:ends[i]]
				}
				c.done <- struct{}{}
			}
			start = ends[i]
		}
	}
}

// gather lets the callers that are about to ask share the next batch, by yielding
// for as long as more arrive. It costs a lone caller nothing, and waits for no timer.
func (l *lane) gather() {
	if l.backend.elapsed()-time.Duration(l.backend.crowded.Load()) >= crowdedFor {
		return
	}
	for before, turn := -1, 0; turn < maxYields; turn++ {
		l.mu.Lock()
		size := l.size
		l.mu.Unlock()
		if size == before || size >= maxBatch {
			return
		}
		before = size
		runtime.Gosched()
	}
}

// take moves waiting calls into b. If there are none it counts the sender as idle.
func (l *lane) take(b *batch, sent *[]*call, ends []int) []int {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, alone := l.backend.elapsed(), false
	l.waiting = slices.DeleteFunc(l.waiting, func(c *call) bool {
		if c.deadline <= now {
			l.size -= len(c.ops)
			c.fail(errExpired)
			return true
		}
		if len(ends) == 0 {
			alone = c.alone
		} else if b.size() >= maxBatch || c.alone != alone || alone && b.numbers[c.ops[0].name] == 0 {
			return false
		}
		b.add(c)
		l.size -= len(c.ops)
		*sent, ends = append(*sent, c), append(ends, b.replySize)
		return true
	})
	if len(ends) == 0 {
		l.idle++
	} else {
		l.lastSend = now
	}
	return ends
}

// exchange sends b. The server voids a batch that it reads long after the callers
// have given up. If it does so at once, its clock was not where it was expected.
func (l *lane) exchange(s *session, b *batch) (string, error) {
	back := l.backend
	start, life := back.elapsed(), back.timeout+min(back.patience, b.shortest)
	back.operations.Add(int64(b.size()))
	for now := back.expected(start); ; {
		b.seal(back.clock, now+life.Microseconds())
		back.batches.Add(1)
		// The connection has its own time limit, so a context's timer is not needed.
		reply, err := decideScript.run(context.Background(), s.client, b.keys, b.args...).ToString()
		switch {
		case err != nil:
			*b = batch{} // the client may still be reading it
			back.failed(s, l, err)
			return "", outcome(redact(err))
		case len(reply) != b.replySize && len(reply) != timeSize:
			return "", fmt.Errorf("the store's reply has %d bytes, not %d", len(reply), b.replySize)
		}
		now = number(reply)
		if back.sawTime(now); len(reply) == b.replySize {
			return reply, nil
		}
		if back.elapsed()-start >= back.timeout {
			return "", errExpired
		}
	}
}
