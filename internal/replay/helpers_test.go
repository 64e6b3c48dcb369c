package replay_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/accesslog"
	"github.com/weir/weir/internal/replay"
	"github.com/weir/weir/policy"
)

// midnight is where every aligned window opens.
var midnight = time.Date(2027, 1, 4, 0, 0, 0, 0, time.UTC)

func parse(t testing.TB, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse("weir.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// traffic is a log in the making.
type traffic []line

type line struct {
	at time.Duration
	// fields are the members of a JSON object.
	fields string
}

// add makes n requests, a step apart.
func (l *traffic) add(n int, at, step time.Duration, format string, args ...any) {
	for i := range n {
		*l = append(*l, line{at + time.Duration(i)*step, fmt.Sprintf(format, args...)})
	}
}

func (l traffic) sorted() traffic {
	return slices.SortedStableFunc(slices.Values(l), func(a, b line) int { return cmp.Compare(a.at, b.at) })
}

func (l traffic) input() accesslog.Input {
	var text strings.Builder
	for _, line := range l {
		fmt.Fprintf(&text, "{\"time\":%q,%s}\n", midnight.Add(line.at).Format(time.RFC3339Nano), line.fields)
	}
	return accesslog.Input{Name: "log", Reader: strings.NewReader(text.String())}
}

func run(t testing.TB, o replay.Options, logs ...traffic) *replay.Report {
	t.Helper()
	var inputs []accesslog.Input
	for _, l := range logs {
		inputs = append(inputs, l.input())
	}
	o.Top, o.Log.Reorder = 10, accesslog.DefaultReorder
	report, err := replay.Run(t.Context(), inputs, o)
	if err != nil {
		t.Fatal(err)
	}
	return report
}
