package topk_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/cespare/xxhash/v2"

	"github.com/weir/weir/internal/topk"
)

func add(s *topk.Sketch[string], key string, n uint64) {
	s.Add(xxhash.Sum64String(key), n, func() string { return key })
}

func TestExactWithinCapacity(t *testing.T) {
	s := topk.New[string](3)
	for _, key := range []string{"a", "b", "b", "c", "b", "c"} {
		add(s, key, 2)
	}
	want := []topk.Entry[string]{{Key: "b", Count: 6}, {Key: "c", Count: 4}}
	if got := s.Top(2); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestBoundsHoldAndHeavyKeysAreKept(t *testing.T) {
	const capacity = 50
	for seed := range uint64(5) {
		random := rand.New(rand.NewPCG(seed, 0))
		zipf := rand.NewZipf(random, 1.1, 1, 100_000)
		s, truth, total := topk.New[string](capacity), map[string]uint64{}, uint64(0)
		for i := range 20_000 {
			// The heavy keys change half-way, so that they have to fight their way in.
			key, n := strconv.FormatUint(zipf.Uint64()+uint64(i/10_000*500_000), 10), 1+random.Uint64N(3)
			add(s, key, n)
			truth[key] += n
			total += n
		}
		top := s.Top(capacity + 1)
		if len(top) != capacity {
			t.Fatalf("holds %d keys, want %d", len(top), capacity)
		}
		for _, e := range top {
			if n := truth[e.Key]; n < e.Count || n > e.Count+e.Error {
				t.Errorf("seed %d: %+v, but the count is %d", seed, e, n)
			}
			delete(truth, e.Key)
		}
		for key, n := range truth {
			if n > total/capacity {
				t.Errorf("seed %d: %s has %d of %d and is not held", seed, key, n, total)
			}
		}
	}
}

func TestAFloodOfNewKeysIsSeldomNamed(t *testing.T) {
	s, named := topk.New[string](100), 0
	for i := range 100_000 {
		s.Add(xxhash.Sum64String(strconv.Itoa(i)), 1, func() string { named++; return "" })
	}
	if named > 25_000 {
		t.Errorf("named %d of 100,000 keys", named)
	}
}
