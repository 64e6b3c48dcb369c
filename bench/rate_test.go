package bench

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sethvargo/go-limiter/memorystore"
	xrate "golang.org/x/time/rate"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/rate"
)

const (
	// rateBurst is so high that every call is admitted, and so writes.
	rateBurst = 1_000_000_000
	// ratePeriod is so long that no key expires during a run.
	ratePeriod = 24 * time.Hour
	// rateRefill is a bucket's limit in a ratePeriod.
	rateRefill = 1_000_000
	// rateRound is the calls that a thread makes to one limiter before it is the next one's turn.
	rateRound = 200_000
)

// rateContender is one keyed limiter. Its role is "weir", "peer", or "bare" for one that ignores the key.
type rateContender struct {
	name, role string
	start      func(*testing.B) (allow func(key string) bool)
}

var rateContenders = []rateContender{
	{"window", "weir", startWeirRate(quota.Quota{Limit: rateBurst, Period: ratePeriod})},
	{"bucket", "weir", startWeirRate(quota.Quota{Limit: rateRefill, Period: ratePeriod}.WithBurst(rateBurst))},
	{"golimiter", "peer", func(b *testing.B) func(string) bool {
		ctx := context.Background()
		s, err := memorystore.New(&memorystore.Config{Tokens: rateBurst, Interval: ratePeriod})
		if err != nil {
			b.Fatal(err)
		}
		b.Cleanup(func() { _ = s.Close(ctx) })
		return func(key string) bool {
			_, _, _, ok, _ := s.Take(ctx, key)
			return ok
		}
	}},
	{"xrate-syncmap", "peer", func(*testing.B) func(string) bool {
		var limiters sync.Map
		return func(key string) bool {
			l, ok := limiters.Load(key)
			if !ok {
				l, _ = limiters.LoadOrStore(key, newXRate())
			}
			return l.(*xrate.Limiter).Allow()
		}
	}},
	{"xrate-rwmap", "peer", func(*testing.B) func(string) bool {
		var mu sync.RWMutex
		limiters := map[string]*xrate.Limiter{}
		return func(key string) bool {
			mu.RLock()
			l := limiters[key]
			mu.RUnlock()
			if l == nil {
				mu.Lock()
				if l = limiters[key]; l == nil {
					l = newXRate()
					limiters[key] = l
				}
				mu.Unlock()
			}
			return l.Allow()
		}
	}},
	{"xrate-bare", "bare", func(*testing.B) func(string) bool {
		l := newXRate()
		return func(string) bool { return l.Allow() }
	}},
}

func newXRate() *xrate.Limiter {
	return xrate.NewLimiter(xrate.Every(ratePeriod/rateRefill), rateBurst)
}

func startWeirRate(q quota.Quota) func(*testing.B) func(string) bool {
	return func(b *testing.B) func(string) bool {
		l, err := rate.New(q)
		if err != nil {
			b.Fatal(err)
		}
		return func(key string) bool { return l.Allow(key) }
	}
}

// BenchmarkRate compares Allow with its peers, in rounds that take turns. For
// each limiter it reports the median wall time per call over all threads, and
// the heap per key. NAME-x is how many times faster Weir is than the fastest
// keyed peer in Go, or on one key than a bare x/time/rate Limiter.
//
//	go test -run '^$' -bench '^BenchmarkRate$' -benchtime 15x
//
// Rust's governor takes part if WEIR_PEER_GOVERNOR is the path of a driver, and
// NAME-x-governor is then the ratio to it. The driver makes one keyed limiter
// with the crate's defaults and String keys. Its arguments are the nanoseconds
// in which a cell is regained, and the burst. Each line of its input is a round:
// a list of keys for each thread, with spaces between keys and semicolons between
// lists. It parses the line, starts its clock, checks each key once, and prints
// a line of three integers: the calls admitted, the nanoseconds until all threads
// had ended, and the bytes by which its heap grew meanwhile. It exits at the
// end of its input.
func BenchmarkRate(b *testing.B) {
	for _, keys := range []int{1, 100_000, 1_000_000} {
		for _, threads := range []int{1, 2} {
			b.Run(fmt.Sprintf("keys=%d/threads=%d", keys, threads), func(b *testing.B) { compareRates(b, keys, threads) })
		}
	}
}

// rateEntry is a contender that holds every key, and its measurements.
type rateEntry struct {
	rateContender
	// run makes the calls, with a thread for each list, and returns their wall time.
	run         func(visits [][]string) time.Duration
	bytesPerKey float64
	mallocs     uint64
	nanos       []float64
}

func compareRates(b *testing.B, keys, threads int) {
	rival := "peer"
	if keys == 1 {
		rival = "bare"
	}
	var entries []*rateEntry
	for _, c := range rateContenders {
		if c.role != "bare" || keys == 1 {
			entries = append(entries, fillRate(b, c, keys))
		}
	}
	governor := fillGovernor(b, keys)
	if governor != nil {
		entries = append(entries, governor)
	}
	random, visits := rand.New(rand.NewPCG(1, 2)), make([][]string, threads)
	for b.Loop() {
		for i := range visits {
			visits[i] = rateVisits(random, keys)
		}
		for _, i := range random.Perm(len(entries)) {
			entries[i].round(visits)
		}
	}
	best := math.Inf(1)
	for _, e := range entries {
		if e.role == rival {
			best = min(best, e.median())
		}
	}
	b.ReportMetric(0, "ns/op")
	for _, e := range entries {
		b.ReportMetric(e.median(), e.name+"-ns")
		if keys > 1 {
			b.ReportMetric(e.bytesPerKey, e.name+"-B/key")
		}
		if e.role == "weir" {
			b.ReportMetric(best/e.median(), e.name+"-x")
			if governor != nil {
				b.ReportMetric(governor.median()/e.median(), e.name+"-x-governor")
			}
			// Whole allocations, as testing counts them: starting the threads makes a few in each round.
			b.ReportMetric(float64(e.mallocs/uint64(len(e.nanos)*threads*rateRound)), e.name+"-allocs")
		}
	}
}

func rateKey(i int) string { return fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255) }

// rateVisits draws keys at random. Each is a fresh copy, as a key read from a request is.
func rateVisits(random *rand.Rand, keys int) []string {
	var text strings.Builder
	for range rateRound {
		text.WriteString(rateKey(random.IntN(keys)) + " ")
	}
	return strings.Fields(text.String())
}

func fillRate(b *testing.B, c rateContender, keys int) *rateEntry {
	runtime.GC()
	before := rateMemory().HeapAlloc
	e, allow := &rateEntry{rateContender: c}, c.start(b)
	for i := range keys {
		allow(rateKey(i))
	}
	runtime.GC()
	e.bytesPerKey = (float64(rateMemory().HeapAlloc) - float64(before)) / float64(keys)
	e.run = func(visits [][]string) time.Duration {
		var threads sync.WaitGroup
		start := time.Now()
		for _, keys := range visits {
			threads.Go(func() {
				for _, key := range keys {
					if !allow(key) {
						b.Errorf("%s refused %s", e.name, key)
						return
					}
				}
			})
		}
		threads.Wait()
		return time.Since(start)
	}
	return e
}

// fillGovernor returns nil if there is no driver.
func fillGovernor(b *testing.B, keys int) *rateEntry {
	program := os.Getenv("WEIR_PEER_GOVERNOR")
	if program == "" {
		return nil
	}
	cmd := exec.CommandContext(b.Context(), program, fmt.Sprint(int64(ratePeriod/rateRefill)), fmt.Sprint(rateBurst))
	cmd.Stderr = os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = cmd.Wait() })
	replies := bufio.NewReader(out)
	ask := func(visits [][]string) (took time.Duration, grew int64) {
		var lists []string
		var calls, admitted int
		for _, keys := range visits {
			lists, calls = append(lists, strings.Join(keys, " ")), calls+len(keys)
		}
		_, _ = fmt.Fprintln(in, strings.Join(lists, ";")) // A failure shows as a missing reply.
		if _, err := fmt.Fscanln(replies, &admitted, &took, &grew); err != nil || admitted != calls {
			b.Fatalf("governor admitted %d of %d calls: %v", admitted, calls, err)
		}
		return took, grew
	}
	all := make([]string, keys)
	for i := range all {
		all[i] = rateKey(i)
	}
	_, grew := ask([][]string{all})
	return &rateEntry{
		rateContender: rateContender{name: "governor"},
		bytesPerKey:   float64(grew) / float64(keys),
		run: func(visits [][]string) time.Duration {
			took, _ := ask(visits)
			return took
		},
	}
}

func rateMemory() (stats runtime.MemStats) {
	runtime.ReadMemStats(&stats)
	return stats
}

func (e *rateEntry) round(visits [][]string) {
	before := rateMemory().Mallocs
	e.nanos = append(e.nanos, float64(e.run(visits))/float64(len(visits)*rateRound))
	e.mallocs += rateMemory().Mallocs - before
}

func (e *rateEntry) median() float64 {
	slices.Sort(e.nanos)
	return e.nanos[len(e.nanos)/2]
}
