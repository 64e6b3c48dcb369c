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
		"seats: 2k":       {Total: 2000, Levels: one},
		"seats: Adaptive": {Levels: one},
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
