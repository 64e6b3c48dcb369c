package quota

import "sort"

// Log is the state of a sliding log. The zero Log is empty.
type Log struct {
	// Lapsed is the running total of the hits that have been dropped.
	Lapsed int64
	Hits   []Hit // oldest first
}

// Hit is what was charged at one instant.
type Hit struct {
	Time Time
	// Total is the running total up to and including this hit, so that any
	// span's sum is one subtraction.
	Total int64
}

// View sums l up, at now, as a State that answers for the given cost.
func (q *Quota) View(l *Log, now Time, cost int64) State {
	live := q.firstLive(l, now)
	if live == len(l.Hits) {
		return State{}
	}
	newest := l.Hits[len(l.Hits)-1]
	s := State{Time: newest.Time, Used: newest.Total - l.totalBefore(live)}
	if room := q.Limit - max(cost, 1); room >= 0 && s.Used > room {
		s.Part = l.Hits[sort.Search(len(l.Hits), func(i int) bool { return newest.Total-l.Hits[i].Total <= room })].Time
	}
	return s
}

// Record drops what has lapsed by now and charges cost at the instant at.
func (q *Quota) Record(l *Log, now, at Time, cost int64) {
	live := q.firstLive(l, now)
	l.Lapsed, l.Hits = l.totalBefore(live), l.Hits[live:]
	if cost == 0 {
		return
	}
	n := len(l.Hits)
	// Any larger cost is over every limit a log can have.
	total := l.totalBefore(n) + min(cost, MaxLogLimit+1)
	if n > 0 && l.Hits[n-1].Time >= at {
		l.Hits[n-1].Total = total
		return
	}
	if n > MaxLogLimit {
		l.Hits = l.Hits[1:] // its units now lapse with the next hit
	}
	l.Hits = append(l.Hits, Hit{Time: at, Total: total})
}

// Refund returns cost to the hit named by the receipt, or to the newest if the receipt is 0.
func (l *Log) Refund(cost int64, receipt Time) {
	i := len(l.Hits) - 1
	if receipt != 0 {
		i = sort.Search(len(l.Hits), func(i int) bool { return l.Hits[i].Time > receipt }) - 1
	}
	if i < 0 || receipt != 0 && l.Hits[i].Time != receipt {
		return
	}
	cost = min(cost, l.Hits[i].Total-l.totalBefore(i))
	for j := i; j < len(l.Hits); j++ {
		l.Hits[j].Total -= cost
	}
	if l.Hits[i].Total == l.totalBefore(i) {
		l.Hits = append(l.Hits[:i], l.Hits[i+1:]...)
	}
}

func (q *Quota) firstLive(l *Log, now Time) int {
	since := now - q.period()
	return sort.Search(len(l.Hits), func(i int) bool { return l.Hits[i].Time > since })
}

func (l *Log) totalBefore(i int) int64 {
	if i == 0 {
		return l.Lapsed
	}
	return l.Hits[i-1].Total
}
