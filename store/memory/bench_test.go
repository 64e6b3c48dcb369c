package memory

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

func benchOne(b *testing.B, s *Store, q quota.Quota, keys int) {
	op := store.Op{Quota: &q, Tally: store.NewTally(&q), Cost: 1}
	names := make([]byte, 0, keys*12)
	for i := range keys {
		names = fmt.Appendf(names, "user-%07d", i)
		op.Key = names[i*12:]
		s.One(&op)
	}
	random := rand.NewPCG(1, 2)
	b.ReportAllocs()
	for b.Loop() {
		i := random.Uint64() >> 32 * uint64(keys) >> 32
		op.Key = names[i*12:][:12]
		s.One(&op)
	}
	b.ReportMetric(float64(s.Stats().Bytes)/float64(keys), "B/key")
}

func BenchmarkOne(b *testing.B) {
	window := quota.MustParse("1B/1h")
	for _, q := range []quota.Quota{window, quota.MustParse("1k/1d").WithBurst(1e6), window.WithBurst(1e9)} {
		for _, keys := range []int{1, 100_000, 1_000_000} {
			b.Run(fmt.Sprintf("%s/%s/keys=%d", q.Algorithm, q, keys), func(b *testing.B) { benchOne(b, New(Options{}), q, keys) })
		}
	}
}

func BenchmarkDo(b *testing.B) {
	s, q := New(Options{}), quota.MustParse("1B/1h")
	ops := make([]store.Op, 3)
	for i := range ops {
		ops[i] = store.Op{Quota: &q, Tally: store.NewTally(&q, strconv.Itoa(i)), Cost: 1, Veto: 1, Unless: 1}
	}
	var name []byte
	b.ReportAllocs()
	for b.Loop() {
		name = strconv.AppendInt(name[:0], rand.Int64N(33_000), 10)
		for i := range ops {
			ops[i].Key = name
		}
		s.Do(context.Background(), ops)
	}
}

func BenchmarkOneSaved(b *testing.B) {
	benchOne(b, mustOpen(b, b.TempDir(), Options{}), quota.MustParse("1B/1h"), 100_000)
}

func BenchmarkOneEvicting(b *testing.B) {
	s, op := New(Options{MaxBytes: 4 << 20}), opOn(hourly, 0, 1)
	for key := int64(0); b.Loop(); key++ {
		op.Key = strconv.AppendInt(op.Key[:0], key, 10)
		s.One(&op)
	}
}

func BenchmarkSaveMillion(b *testing.B) {
	s, _ := openCopy(b, savedState(b, 1_000_000), Options{})
	check(s.Close())
	for b.Loop() {
		check(s.saver.rewrite(""))
	}
}

// BenchmarkSaveSmallChange is the time that one save holds the locks of a large store, and what it writes.
func BenchmarkSaveSmallChange(b *testing.B) {
	s := mustOpen(b, b.TempDir(), Options{})
	check(s.Close()) // the benchmark drives the saver
	spend(s, hourly, 0, 1_000_000, 1)
	for member := range quota.MaxMembers {
		onMember(s, store.Acquire, leased, 0, member)
	}
	changes(s)
	for i := 0; b.Loop(); i++ {
		onMember(s, store.Renew, leased, 0, i%quota.MaxMembers)
		for key := range 100 {
			do(s, store.Force, hourly, key, 1)
		}
		b.ReportMetric(float64(len(changes(s))), "B/save")
	}
}

func BenchmarkLoadMillion(b *testing.B) {
	dir := dirWith(b, savedState(b, 1_000_000))
	for b.Loop() {
		check(must(Open(dir, Options{})).Close())
	}
}

// BenchmarkPair is a new member's two calls, on one of 1,000 keys.
func BenchmarkPair(b *testing.B) {
	for name, kinds := range map[string][2]store.Kind{"lease": {store.Acquire, store.Release}, "marker": {store.Issue, store.Redeem}} {
		b.Run(name, func(b *testing.B) {
			s, op := New(Options{}), opOn(leased, 0, 0)
			b.ReportAllocs()
			for i := int64(0); b.Loop(); i++ {
				op.Key, op.Member = strconv.AppendInt(op.Key[:0], i%1000, 10), strconv.AppendInt(op.Member[:0], i, 10)
				for _, op.Kind = range kinds {
					s.One(&op)
				}
			}
		})
	}
}

func BenchmarkGrant(b *testing.B) {
	for _, members := range []int64{80, 8000} {
		b.Run(fmt.Sprint("members=", members), func(b *testing.B) {
			s, op := New(Options{}), opOn(leased, 0, 5)
			op.Kind = store.Grant
			for i := int64(0); b.Loop(); i++ {
				op.Member = strconv.AppendInt(op.Member[:0], i%members, 10)
				s.One(&op)
			}
		})
	}
}
