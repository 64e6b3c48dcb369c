package replay

import (
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/virtual"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

func TestASamplesIntervalsHoldTheTruth(t *testing.T) {
	const keys, size, rounds = 10_000, 2000, 20
	missed := map[string]int{}
	for seed := range uint64(rounds) {
		random, p := rand.New(rand.NewPCG(seed, 0)), newPeaks(quota.Quota{Limit: 9000, Period: time.Minute}, size)
		for peak := range int64(keys) {
			p.add(random.Uint64(), 1, &weir.Outcome{Rule: &policy.Rule{}, Cost: peak + 1, Over: peak >= 9000}, &virtual.End{})
		}
		s := p.summary()
		if s.Sampled > size || s.Spare99.High-s.Spare99.Low > 300 {
			t.Fatalf("%+v", s)
		}
		for name, c := range map[string]struct {
			Estimate
			truth int64
		}{"keys": {s.Keys, keys}, "over": {s.KeysOver, 1000}, "median": {s.Median, 5000}, "99%": {s.Spare99, 9900}} {
			if c.truth < c.Low || c.truth > c.High {
				missed[name]++
			}
		}
	}
	for name, n := range missed {
		if n > 3 {
			t.Errorf("the 95%% interval of %s missed in %d rounds of %d", name, n, rounds)
		}
	}
}

func TestProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var terminal strings.Builder
		bar := NewProgress(&terminal, 4000)
		_, _ = bar.Write(make([]byte, 500))
		time.Sleep(time.Second)
		_, _ = bar.Write(make([]byte, 500))
		bar.Close()
		if want := "\r[=======                       ]  25%, 1.0 kB read, 3s left\x1b[K\r\x1b[K"; terminal.String() != want {
			t.Errorf("drew %q", terminal.String())
		}
	})
}
