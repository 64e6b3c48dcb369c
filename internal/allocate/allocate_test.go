package allocate

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/store"
)

func TestDoormanVectors(t *testing.T) {
	type list = []float64
	for _, v := range []struct {
		share                        string
		capacity                     int
		wants, weights, inTurn, gets list
	}{
		{"none", 1, list{100, 10, 1000}, nil, nil, list{100, 10, 1000}},
		{"static", 120, list{50, 200, 300}, nil, nil, list{50, 120, 120}},
		{"proportional", 120, list{1000, 50, 10}, nil, nil, list{69.690722, 40.309278, 10}},
		{"proportional", 120, list{60, 60, 10}, nil, nil, list{55, 55, 10}},
		{"proportional", 120, list{60, 75, 10}, nil, list{60, 60, 0}, nil},
		{"proportional", 120, list{65, 45, 20}, list{3, 2, 1}, list{65, 45, 10}, list{60, 40, 20}},
		{"fair", 120, list{1000, 50, 10}, nil, nil, list{60, 50, 10}},
		{"fair", 120, list{1000, 60, 10}, nil, nil, list{55, 55, 10}},
		{"fair", 120, list{1000, 500, 200}, list{6, 4, 2}, nil, list{60, 40, 20}},
		{"fair", 1000, list{2000, 500, 700}, list{10, 10, 30}, nil, list{200, 200, 600}},
		// Doorman stops after two rounds, at 4, 26, 35, 35.
		{"fair", 100, list{4, 26, 33, 1000}, nil, nil, list{4, 26, 33, 37}},
	} {
		t.Run(fmt.Sprint(v.share, v.wants), func(t *testing.T) {
			f, all := newFleet(t, 2, fmt.Sprintf("share: %s, capacity: %d", v.share, v.capacity)), clients(v.wants...)
			for i, w := range v.weights {
				all[i].Weight = int32(w)
			}
			if f.rounds(1, all); v.inTurn != nil {
				f.expect(all, v.inTurn...)
			}
			if f.rounds(2, all); v.gets != nil {
				f.expect(all, v.gets...)
			}
		})
	}
}

// A census must also be right for a client that is new to it, or has changed its mind.
func TestCensusAgreesWithTheDefinitions(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func(c *client) entry {
		c.Wants, c.Weight, c.Priority = Amount(random.IntN(12))*5*One, 1+random.Int32N(3), random.Int32N(3)
		return entry{wants: c.Wants, weight: c.Weight, priority: c.Priority}
	}
	for range 3000 {
		p := &Pool{Capacity: Amount(random.IntN(200)) * One, Sharing: policy.Sharing(random.IntN(2))}
		all := clients(make([]float64, 1+random.IntN(12))...)
		var records []store.Record
		for _, c := range all[random.IntN(2):] {
			records = append(records, store.Record{Name: c.Client, Value: draw(c).encode()})
		}
		census, c := takeCensus(records, p), all[0]
		got := floor(census.share(p, census.find(c.Client).entry, draw(c)).due).Units()
		if want := ideal(p.Sharing, p.Capacity.Units(), all)[c]; math.Abs(got-want) > 2e-6 {
			t.Fatalf("%s of %v: %+v beside %+v gets %v, want %v", p.Sharing, p.Capacity, c.Request, census.members, got, want)
		}
	}
}

func TestACutIsBookedUntilTheClientHasHeard(t *testing.T) {
	f, all := newFleet(t, 1, "capacity: 100"), clients(100, 100)
	f.rounds(1, all)
	if l, err := f.ask(0, all[0]); err != nil || l.Gets != 50*One || l.Refresh != 500*time.Millisecond {
		t.Fatalf("got %+v, %v; want a cut to 50, and a call back soon", l, err)
	}
	f.rounds(1, all[1:])
	f.expect(all, 100, 0)
	f.rounds(2, all)
	f.expect(all, 50, 50)
}

func TestReleaseLapseAndReload(t *testing.T) {
	f, all := newFleet(t, 2, "capacity: 120"), clients(100, 100, 100)
	f.rounds(3, all)
	if l, _ := f.ask(0, all[0]); l.Safe != 40*One {
		t.Errorf("safe is %v, want an equal share", l.Safe)
	}
	if err := f.nodes[1].Release(t.Context(), f.pool(), all[2].Client); err != nil {
		t.Fatal(err)
	}
	f.rounds(1, all[:2])
	f.expect(all[:2], 60, 60)
	f.rounds(14, all[:1])
	f.expect(all[:1], 60)
	f.rounds(1, all[:1])
	f.expect(all[:2], 100, 0)

	f.load("capacity: 10, safe: 3")
	if l, _ := f.ask(0, all[0]); l.Gets != 10*One || l.Safe != 3*One {
		t.Errorf("after a reload: %+v", l)
	}
	f.pass(time.Minute)
	if f.rounds(1, all[1:2]); f.holds(all[1]) != 10*One {
		t.Error("a resource that was idle is taken for lost")
	}
}

func TestPatternsAndStats(t *testing.T) {
	f, all := newFleet(t, 1, "capacity: 120"), clients(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12)
	f.rounds(1, all)
	other, _ := f.nodes[0].Resource("db2")
	if l, err := f.nodes[0].Lease(t.Context(), other, Request{Client: "x", Wants: Max}); err != nil || l.Gets != 120*One {
		t.Errorf("another name under the pattern gets %+v, %v", l, err)
	}
	if _, err := f.nodes[0].Resource("queue"); !errors.Is(err, ErrUnknown) {
		t.Errorf("an unknown resource: %v", err)
	}
	pools := f.nodes[0].Stats().Pools
	if s := pools[0]; len(pools) != 2 || s.Name != "db*" || s.Key != "db" || s.Clients != 12 || s.Leased != 78 || len(s.Holders) != 10 || s.Holders[0].Gets != 12 || s.Holders[9].Gets != 3 {
		t.Errorf("stats: %+v", pools)
	}
	f.pass(time.Minute)
	if f.rounds(1, all[:1]); len(f.nodes[0].pools) != 1 {
		t.Error("an idle pool is remembered")
	}
}

func TestWholeUnitsGoRound(t *testing.T) {
	f, all := newFleet(t, 2, "capacity: 7, lease: 12s"), clients(slices.Repeat([]float64{3}, 10)...)
	for _, c := range all {
		c.Whole = true
	}
	const turns = 40
	had := map[*client]Amount{}
	for range turns {
		if f.rounds(5, all); f.held(all) != 7*One {
			t.Fatalf("%v are handed out, want 7", f.held(all).Units())
		}
		for _, c := range all {
			if had[c] += c.gets; c.gets != 0 && c.gets != One {
				t.Fatalf("%s has %v", c.Client, c.gets.Units())
			}
		}
		f.rounds(1, all)
	}
	for c, sum := range had {
		if mean := sum.Units() / turns; math.Abs(mean-0.7) > 0.06 {
			t.Errorf("%s had %.2f on average, want 0.7", c.Client, mean)
		}
	}
}

func TestOutage(t *testing.T) {
	f, c := newFleet(t, 1, "capacity: 10"), clients(5)[0]
	f.away = true
	if _, err := f.ask(0, c); !errors.Is(err, ErrUnavailable) || f.nodes[0].Stats().Failures != 1 {
		t.Errorf("fair: %v", err)
	}
	f.load("capacity: 3, share: static")
	if l, err := f.ask(0, c); err != nil || l.Gets != 3*One {
		t.Errorf("static: %+v, %v", l, err)
	}
}
