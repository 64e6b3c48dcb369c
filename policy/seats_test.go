package policy

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/seats"
)

func TestSeatsCompileToTheLimitersConfig(t *testing.T) {
	one := []seats.Level{{Name: "seats"}}
	for text, want := range map[string]seats.Config{
		"seats: 2k":                       {Total: 2000, Levels: one},
		"seats: Adaptive":                 {Levels: one},
		"seats: {total: 2, mode: Shadow}": {Total: 2, Levels: one, Shadow: true},
		"seats: {total: adaptive, algorithm: Gradient2, min: 2, initial: 3, max: 4}": {
			Adaptive: seats.Adaptive{Algorithm: seats.Gradient2, Min: 2, Initial: 3, Max: 4}, Levels: one,
		},
		`seats: {total: 9, levels: [
			{name: a, when: path == "/a", exempt: true},
			{name: b, when: path == "/b", shares: 3, lendable: 0, borrowing: 0%, queue: 0},
			{name: c, lendable: 25 %, borrowing: Unlimited, queue: 5, max_wait: 300ms}]}`: {Total: 9, Levels: []seats.Level{
			{Name: "a", Exempt: true},
			{Name: "b", Shares: 3, Borrowing: seats.None, Queue: seats.None, MaxWait: seats.DefaultMaxWait},
			{Name: "c", Lendable: 25, Queue: 5, MaxWait: 300 * time.Millisecond},
		}},
	} {
		p, err := Parse("p.yaml", []byte(strings.ReplaceAll(text, "\t", " ")))
		if err != nil {
			t.Errorf("%s: %v", text, err)
		} else if got := p.Seats.Config; !reflect.DeepEqual(got, want) || got.Check() != nil {
			t.Errorf("%s:\n got %+v\nwant %+v", text, got, want)
		}
	}
	for i, name := range choices[seatsAlgorithm] {
		if got := seats.Algorithm(i).String(); got != name {
			t.Errorf("%s stands for %s", name, got)
		}
	}
}

func TestComparingSeats(t *testing.T) {
	const a, b = `{name: a, when: path == "/a"}, `, `{name: b, when: path == "/b"}, `
	for _, c := range [][3]string{
		{"rules: []", "seats: {total: 4, mode: shadow}", "seats: seats are new, in shadow"},
		{"seats: 4", "seats: {total: 4, mode: off}", "seats: seats are gone, so no request waits for one"},
		{"seats: 4", "seats: {total: 4, levels: [{name: seats, shares: 1, queue: 1k, max_wait: 2s, width: 1, by: [ip]}]}", ""},
		{"seats: {total: 4, mode: shadow}", "seats: adaptive", "seats: mode changes from shadow to enforce, and total changes from 4 to adaptive"},
		{"seats: adaptive", "seats: {total: adaptive, max: 9, by: []}", "seats: max changes from the default to 9|seats: by changes from [ip] to []"},
		{
			"seats: {total: 4, levels: [" + a + b + "{name: c}]}", "seats: {total: 4, levels: [" + b + `{name: a, when: path == "/a", queue: 0, borrowing: 0}, {name: d}]}`,
			"seats: the levels are tried in another order|a: borrowing changes from unlimited to 0%, and queue changes from 1000 to 0|" +
				"d: the level of seats is new|c: the level of seats is gone, and its waiters move to the last",
		},
	} {
		var policies [2]*Policy
		for i := range policies {
			var err error
			if policies[i], err = Parse("p.yaml", []byte(c[i])); err != nil {
				t.Fatal(err)
			}
		}
		var got []string
		for _, change := range Compare(policies[0], policies[1]) {
			got = append(got, change.Rule+": "+change.Message)
		}
		if strings.Join(got, "|") != c[2] {
			t.Errorf("from %s to %s: %q", c[0], c[1], got)
		}
	}
}
