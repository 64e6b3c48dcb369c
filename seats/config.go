package seats

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

// Bounds on a Config, and its defaults.
const (
	MaxSeats  = 1_000_000
	MaxLevels = 64

	DefaultQueue   = 1000
	DefaultMaxWait = 2 * time.Second
)

// None, as a Level's Borrowing or Queue, means none at all, since zero is the default.
const None = -1

// Config describes a Limiter. The zero value is one level under an adaptive total.
type Config struct {
	// Total is a fixed number of seats. If it is 0, Adaptive finds the number.
	Total    int
	Adaptive Adaptive
	// Levels need at least one that is not exempt. Default: one, named "default".
	Levels []Level
	// Shadow starts all work at once. Stats then tells what would have happened,
	// had each piece of work taken as long as it did.
	Shadow bool
}

// Level is a class of work with its own part of the total, and its own queue.
type Level struct {
	Name string
	// Exempt work starts at once and takes no seat from the total. The fields below do not apply to it.
	Exempt bool
	// Shares gives the level its own seats: the total in proportion to all levels' shares. Default: 1.
	Shares int
	// Lendable is the percentage of its own seats that other levels may use while it does not.
	Lendable int
	// Borrowing caps what it borrows, as a percentage of its own seats. Default: no cap.
	Borrowing int
	// Queue is the most requests that wait, over all flows, and MaxWait the longest that one does.
	Queue   int
	MaxWait time.Duration
}

// Adaptive describes a total that follows the work's latency and outcomes.
type Adaptive struct {
	Algorithm Algorithm
	// The total starts at Initial and stays from Min to Max. The defaults are the
	// algorithm's, moved as far as is needed to agree with those that are set.
	Min, Initial, Max int
}

// Algorithm is a way to find the total.
type Algorithm uint8

const (
	// Knee holds the total a little above the point where more seats stop adding
	// throughput. It checks that point by experiment, so it does not drift.
	// Defaults: from 1 to 10,000, starting at 100.
	Knee Algorithm = iota
	// AIMD is Netflix's: one more on success, a tenth less on overload or after 5 s. From 20 to 200.
	AIMD
	// Vegas is Netflix's: it compares each latency with the least seen. From 1 to 1,000, starting at 20.
	Vegas
	// Gradient2 is Netflix's: it compares each latency with a long average. From 20 to 200.
	Gradient2
)

var algorithms = [...]struct {
	name              string
	min, initial, max int
	start             func(bounded) estimator
}{
	Knee:      {"knee", 1, 100, 10_000, newKnee},
	AIMD:      {"aimd", 20, 20, 200, newAIMD},
	Vegas:     {"vegas", 1, 20, 1000, newVegas},
	Gradient2: {"gradient2", 20, 20, 200, newGradient2},
}

// String returns the algorithm's name in a policy file.
func (a Algorithm) String() string { return algorithms[a].name }

func (a Adaptive) bounds() bounded {
	d := algorithms[a.Algorithm]
	lo := cmp.Or(a.Min, min(d.min, cmp.Or(a.Initial, d.min), cmp.Or(a.Max, d.min)))
	hi := cmp.Or(a.Max, max(d.max, a.Initial, lo))
	b := bounded{lo: float64(lo), hi: float64(hi)}
	b.set(float64(cmp.Or(a.Initial, d.initial)))
	return b
}

// Check returns the error that New and Configure would.
func (c Config) Check() error {
	a := c.Adaptive
	switch {
	case min(c.Total, a.Min, a.Initial, a.Max) < 0 || max(c.Total, a.Min, a.Initial, a.Max) > MaxSeats:
		return fmt.Errorf("seats: Total, Min, Initial and Max must be from 0 to %d", MaxSeats)
	case c.Total > 0 && a != Adaptive{}:
		return errors.New("seats: set Total or Adaptive, not both")
	case int(a.Algorithm) >= len(algorithms):
		return fmt.Errorf("seats: there is no algorithm %d", a.Algorithm)
	case a.Max > 0 && max(a.Min, a.Initial) > a.Max, a.Initial > 0 && a.Initial < a.Min:
		return errors.New("seats: Min, Initial and Max must be in rising order")
	case len(c.Levels) > MaxLevels:
		return fmt.Errorf("seats: %d levels; the most is %d", len(c.Levels), MaxLevels)
	}
	names, limited := map[string]bool{}, len(c.Levels) == 0
	for _, l := range c.Levels {
		switch {
		case names[l.Name]:
			return fmt.Errorf("seats: two levels are named %q", l.Name)
		case l.Shares < 0 || l.Shares > MaxSeats:
			return fmt.Errorf("seats: level %q: Shares must be from 0 to %d", l.Name, MaxSeats)
		case l.Lendable < 0 || l.Lendable > 100:
			return fmt.Errorf("seats: level %q: Lendable must be from 0 to 100", l.Name)
		case min(l.Borrowing, l.Queue) < None || max(l.Borrowing, l.Queue) > MaxSeats:
			return fmt.Errorf("seats: level %q: Borrowing and Queue must be None, or from 0 to %d", l.Name, MaxSeats)
		case l.MaxWait < 0:
			return fmt.Errorf("seats: level %q: MaxWait is negative", l.Name)
		}
		names[l.Name], limited = true, limited || !l.Exempt
	}
	if !limited {
		return errors.New("seats: every level is exempt, so nothing is limited")
	}
	return nil
}

// Configure puts c in force. Running work keeps its seats, and counts against the
// new total. A level keeps its queue and counts by its name; the waiters of one
// that is gone move to the last level. An adaptive total keeps what it has learnt
// unless Adaptive changes, or Shadow ends. On an error nothing changes.
func (l *Limiter) Configure(c Config) error {
	if err := c.Check(); err != nil {
		return err
	}
	if len(c.Levels) == 0 {
		c.Levels = []Level{{Name: "default"}}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	old, byName := l.levels, map[string]*level{}
	l.levels = nil
	for _, spec := range c.Levels {
		lv := l.byName[spec.Name]
		if lv == nil {
			lv = &level{queue: queue{flows: map[uint64]*flow{}}}
		}
		spec.Shares, spec.Queue, spec.MaxWait = cmp.Or(spec.Shares, 1), cmp.Or(spec.Queue, DefaultQueue), cmp.Or(spec.MaxWait, DefaultMaxWait)
		lv.Level, byName[spec.Name], l.levels = spec, lv, append(l.levels, lv)
		if !spec.Exempt {
			l.last = lv
		}
	}
	l.byName = byName
	for _, lv := range old {
		l.reserve(lv, 0)
	}
	l.apportion(l.adopt(c))

	now := l.now()
	for _, lv := range old {
		if next := l.level(lv.Name); next != lv || lv.Exempt {
			for lv.waiting > 0 {
				t := lv.arrivals.front()
				l.unqueue(t)
				lv.forget(t.flow)
				l.enter(t, next, now)
			}
		}
	}
	l.setShadow(c.Shadow, now)
	l.dispatch(now)
	for _, lv := range l.levels {
		l.trim(lv, now)
	}
	return nil
}

// adopt picks the estimator for c, and returns the total.
func (l *Limiter) adopt(c Config) int {
	if c.Total > 0 {
		l.estimator = nil
		return c.Total
	}
	// In shadow latency does not answer to the total, so what was learnt of it cannot be trusted.
	same := l.estimator != nil && c.Adaptive == l.adaptive
	if same && (c.Shadow || !l.shadow) {
		return l.total
	}
	b := c.Adaptive.bounds()
	if same || l.total > 0 && c.Adaptive.Initial == 0 {
		b.set(float64(l.total))
	}
	l.adaptive, l.estimator = c.Adaptive, algorithms[c.Adaptive.Algorithm].start(b)
	return b.total()
}
