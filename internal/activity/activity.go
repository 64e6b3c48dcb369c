// Package activity keeps, in fixed memory, what an engine's counters cannot tell:
// which keys are busiest, which are newly refused, where no rule applies, and how
// a candidate policy differs. It also writes the decision log.
package activity

import (
	"context"
	"hash/maphash"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/topk"
	"github.com/weir/weir/policy"
)

const (
	// So many a second are looked at before sampling begins: of all requests, and of those over a limit.
	requestsSeen, oversSeen = 1000, 10_000

	keysHeld = 512
	// span is how often one of the two sets of tables starts afresh.
	span = time.Minute
	// maxShown bounds the bytes kept of an uncovered request's method, path or action.
	maxShown = 200
)

// Options configures a Tracker.
type Options struct {
	Logger *slog.Logger
	Log    LogOptions
}

// Tracker watches decisions. It is safe for concurrent use.
type Tracker struct {
	requests, overs sampler
	refused         refusedKeys
	log             decisionLog
	rehearsal       rehearsal

	mu sync.Mutex
	// Both sets get every sample, and the older is shown, so the tables are never empty for being new.
	sets [2]*tables
}

type tables struct {
	since                       time.Time
	sampled                     bool
	busiest, refused, uncovered *topk.Sketch[Key]
}

func newTables() *tables {
	return &tables{since: time.Now(), busiest: topk.New[Key](keysHeld), refused: topk.New[Key](keysHeld), uncovered: topk.New[Key](keysHeld)}
}

// Key is whom a rule counted. For uncovered traffic it has no rule, and is what was asked for.
type Key struct {
	Rule string `json:"rule,omitzero"`
	Key  string `json:"key"`
}

// New returns a tracker, whose Run the caller must call.
func New(o Options) *Tracker {
	t := &Tracker{sets: [2]*tables{newTables(), newTables()}}
	t.requests.step, t.overs.step = requestsSeen, oversSeen
	t.log.open(o.Logger, o.Log)
	return t
}

// Run keeps time and writes the log until ctx ends.
func (t *Tracker) Run(ctx context.Context) {
	var writing sync.WaitGroup
	defer writing.Wait()
	writing.Go(func() { t.log.write(ctx) })
	for ticks := time.Tick(time.Second); ; {
		select {
		case <-ticks:
			t.tick()
		case <-ctx.Done():
			return
		}
	}
}

func (t *Tracker) tick() {
	t.refused.tick()
	t.log.refill()
	t.requests.tick()
	t.overs.tick()
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.sets[1].since) >= span {
		t.sets = [2]*tables{t.sets[1], newTables()}
	}
}

// Observe is a weir.Options.Observe.
func (t *Tracker) Observe(d *weir.Decision) {
	over := !d.Allowed
	for i := 0; i < len(d.Rules) && !over; i++ {
		over = d.Rules[i].Over
	}
	random := rand.Uint64()
	if weight := t.heed(over, uint32(random)); weight > 0 {
		first := false
		for i := range d.Rules {
			o := &d.Rules[i]
			first = o.Over && o.Mode == policy.Enforce && t.refused.note(o.Rule.Name, o.KeyBytes()) || first
		}
		if t.log.admit(over, first, weight) {
			t.log.send(lineOf(d))
		}
	}
	if other := d.Candidate(); other != nil {
		t.rehearsal.add(d, other)
	}
	if weight := t.requests.weigh(uint32(random >> 32)); weight > 0 {
		t.sample(d, weight)
	}
}

// ObserveHit is Observe for one rule of another judge than the engine. Show writes out a key.
func (t *Tracker) ObserveHit(rule string, key []byte, over, enforced bool, show func([]byte) string) {
	random := rand.Uint64()
	if weight := t.heed(over, uint32(random)); weight > 0 && t.log.admit(over, over && enforced && t.refused.note(rule, key), weight) {
		// The key stays out of the log, since nothing says which of its values are secret.
		t.log.send(slog.GroupValue(slog.Group("rules", slog.Group(rule, "result", result(over, enforced)))))
	}
	if weight := t.requests.weigh(uint32(random >> 32)); weight > 0 {
		t.begin(weight)
		defer t.mu.Unlock()
		t.count(rule, key, over, weight, func() Key { return Key{rule, show(key)} })
	}
}

// heed weighs a request for the log and the count of refused keys.
func (t *Tracker) heed(over bool, random uint32) uint64 {
	switch {
	case over:
		return t.overs.weigh(random)
	case t.log.All:
		return 1
	}
	return 0
}

// begin takes the lock for one sample.
func (t *Tracker) begin(weight uint64) {
	if t.mu.Lock(); weight > 1 {
		t.sets[0].sampled, t.sets[1].sampled = true, true
	}
}

func (t *Tracker) sample(d *weir.Decision, weight uint64) {
	t.begin(weight)
	defer t.mu.Unlock()
	for i := 0; i < len(d.Rules); {
		// A rule's limits share their key, and the request counts once.
		o, over := &d.Rules[i], false
		for ; i < len(d.Rules) && d.Rules[i].Rule == o.Rule && string(d.Rules[i].KeyBytes()) == string(o.KeyBytes()); i++ {
			over = over || d.Rules[i].Over
		}
		t.count(o.Rule.Name, o.KeyBytes(), over, weight, func() Key { return Key{o.Rule.Name, o.Key()} })
	}
	if d.Uncovered() {
		asked := strings.TrimSpace(clip(d.Attribute("method")) + " " + clip(d.Attribute("path")))
		for _, set := range t.sets {
			set.uncovered.Add(maphash.String(seed, asked), weight, func() Key { return Key{Key: strings.Clone(asked)} })
		}
	}
}

func (t *Tracker) count(rule string, key []byte, over bool, weight uint64, show func() Key) {
	hash := hashKey(rule, key)
	for _, set := range t.sets {
		if set.busiest.Add(hash, weight, show); over {
			set.refused.Add(hash, weight, show)
		}
	}
}

func clip(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxShown)], "\uFFFD") }

var seed = maphash.MakeSeed()

func hashKey(rule string, key []byte) uint64 {
	const odd = 0x9e3779b97f4a7c15
	return maphash.String(seed, rule)*odd ^ maphash.Bytes(seed, key)
}

// Top is the leading keys of the last minute or two.
type Top struct {
	Since time.Time `json:"since"`
	// Sampled says that the counts are estimated, at present from one request in OneIn.
	Sampled bool   `json:"sampled"`
	OneIn   uint64 `json:"one_in"`
	// Over includes what rules in shadow would refuse.
	Busiest   []topk.Entry[Key] `json:"busiest"`
	Over      []topk.Entry[Key] `json:"over"`
	Uncovered []topk.Entry[Key] `json:"uncovered"`
}

// Top returns up to n keys of each kind.
func (t *Tracker) Top(n int) Top {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.sets[0]
	return Top{s.since, s.sampled, uint64(t.requests.skip.Load()) + 1, s.busiest.Top(n), s.refused.Top(n), s.uncovered.Top(n)}
}
