package admin

import (
	"slices"
	"sync"
	"time"

	"github.com/weir/weir"
)

const (
	// pointsKept is the seconds of history.
	pointsKept = 300
	// recentPoints is the seconds over which a present rate is taken.
	recentPoints = 10
)

// The lines of a plot.
const (
	allowed = iota
	refused
	wouldRefuse
	exempt
	uncovered

	numLines
)

type counts = [numLines]uint64

// entry is a rule, exemption or block. The zero entry is the whole node.
type entry struct{ kind, name string }

// history keeps each entry's requests a second.
type history struct {
	mu     sync.Mutex
	last   time.Time
	times  []int64
	tracks map[entry]*track
}

type track struct {
	total counts
	// points ends where times does. It starts with the entry's first request, so idle rules cost little.
	points [][numLines]float32
}

func countsOf(s weir.Stats) map[entry]counts {
	all := map[entry]counts{}
	node := counts{allowed: s.Decisions[weir.WithinLimits], exempt: s.Decisions[weir.Exempt], uncovered: s.Uncovered}
	for reason, n := range s.Decisions {
		if reason != weir.WithinLimits && reason != weir.Exempt {
			node[refused] += n
		}
	}
	for _, r := range s.Rules {
		all[entry{"rule", r.Name}] = counts{allowed: r.Allowed, refused: r.Refused, wouldRefuse: r.WouldRefuse}
		node[wouldRefuse] += r.WouldRefuse
	}
	for _, f := range s.Exempt {
		all[entry{"exempt", f.Name}] = counts{exempt: f.Matched}
	}
	for _, f := range s.Block {
		all[entry{"block", f.Name}] = counts{refused: f.Matched}
	}
	all[entry{}] = node
	return all
}

func (h *history) add(now time.Time, s weir.Stats) {
	h.mu.Lock()
	defer h.mu.Unlock()
	first, seconds := h.last.IsZero(), now.Sub(h.last).Seconds()
	if !first && seconds < 0.5 {
		return // A tick that comes on the heels of a late one would plot as a spike.
	}
	if h.last = now; !first {
		h.times = keep(h.times, now.Unix())
	}
	tracks := map[entry]*track{}
	for e, total := range countsOf(s) {
		t := h.tracks[e]
		if t == nil {
			t = new(track)
		}
		if !first && (t.points != nil || total != t.total) {
			var point [numLines]float32
			for i := range point {
				// The node's sum falls when a rule is removed.
				point[i] = float32(float64(total[i]-min(total[i], t.total[i])) / seconds)
			}
			t.points = keep(t.points, point)
		}
		t.total, tracks[e] = total, t
	}
	h.tracks = tracks
}

func keep[T any](list []T, next T) []T {
	if len(list) == pointsKept {
		list = slices.Delete(list, 0, 1)
	}
	return append(list, next)
}

// Rates are requests a second, over the last ten.
type Rates struct {
	Allowed     float32 `json:"allowed"`
	Refused     float32 `json:"refused"`
	WouldRefuse float32 `json:"would_refuse"`
	Exempt      float32 `json:"exempt"`
	Uncovered   float32 `json:"uncovered"`
}

func (r Rates) sum() float32 { return r.Allowed + r.Refused + r.WouldRefuse + r.Exempt }

// rates needs the lock.
func (h *history) rates(e entry) Rates {
	var mean [numLines]float32
	if t := h.tracks[e]; t != nil {
		for _, point := range t.points[max(0, len(t.points)-recentPoints):] {
			for i := range mean {
				mean[i] += point[i] / float32(min(len(h.times), recentPoints))
			}
		}
	}
	return Rates{mean[allowed], mean[refused], mean[wouldRefuse], mean[exempt], mean[uncovered]}
}

// plot gives allowed, refused, would refuse and exempt at each of times. It needs the lock.
func (h *history) plot(e entry) [][]float32 {
	lines := make([][]float32, uncovered)
	for i := range lines {
		lines[i] = make([]float32, len(h.times))
		if t := h.tracks[e]; t != nil {
			for k, point := range t.points {
				lines[i][len(h.times)-len(t.points)+k] = point[i]
			}
		}
	}
	return lines
}
