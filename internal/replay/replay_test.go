package replay_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/accesslog"
	"github.com/weir/weir/internal/replay"
)

// Whatever the way of counting, the limit that is said to spare 99% of keys does, and one less does not.
func TestTheSparingLimitIsTheLeastThatSpares(t *testing.T) {
	var log traffic
	random := rand.New(rand.NewPCG(2, 0))
	for user := range 100 {
		for range 2 + 300/(user+5) {
			log.add(1, time.Duration(random.IntN(180))*time.Second, 0, `"user":"u%d","status":%d,"duration_ms":%d`, user, []int{200, 401, 401}[random.IntN(3)], random.IntN(40_000))
		}
	}
	log = log.sorted()
	for _, rule := range []string{
		"limit: %d/1m", "limit: %d/1m, align: clock", "limit: %d/1m, algorithm: sliding_window", "limit: %d/1m, algorithm: sliding_log",
		"limit: 6/1m, burst: %d", "concurrency: %d, lease: 10s", "limit: %d/1m, count_on: 401", "limit: %d/1m, count_on: 401, clear_on: 200",
		"limit: %d/1m, count_on: 401, algorithm: sliding_log",
	} {
		log := slices.Clone(log)
		if strings.Contains(rule, "count_on") { // A peak leaves out attempts that are still in flight.
			for i := range log {
				log[i].fields, _, _ = strings.Cut(log[i].fields, `,"duration_ms"`)
			}
		}
		at := func(limit int64) replay.Peaks {
			p := parse(t, fmt.Sprintf(signedIn+"- {name: r, by: user, "+rule+"}", limit))
			return run(t, replay.Options{Policy: p}, log).Rules[0].Peaks[0]
		}
		spares := at(3).Spare99.Value
		if over, overBelow := at(spares).KeysOver.Value, at(spares-1).KeysOver.Value; over > 1 || overBelow <= 1 {
			t.Errorf("%s: at %d, %d of 100 keys are over, and %d at one less", rule, spares, over, overBelow)
		}
	}
}

func TestEveryRequestIsInTheReport(t *testing.T) {
	var log traffic
	log.add(50, 0, time.Hour, `"path":"/health"`)
	log.add(7, time.Minute, time.Second, `"path":"/wp"`)
	log.add(9, time.Hour, time.Second, `"path":"/new"`)
	log.add(12, 2*time.Hour, time.Millisecond, `"path":"/api","user":"ann"`)
	log.add(1, 3*time.Hour, 0, `"ip":"nobody"`)
	r := run(t, replay.Options{Policy: parse(t, `
attributes: {user: {secret: true}, plan: {}}
exempt: [{name: health, when: path == "/health"}]
block: [{name: probes, when: path == "/wp"}]
rules:
- {name: api, when: path == "/api", by: user, limit: [10/1s, 10/1h], overrides: [{when: plan == "pro", limit: unlimited}]}`)}, log.sorted())

	if got := [...]uint64{r.Requests, r.Allowed, r.Refused, r.Exempt, r.Blocked, r.Uncovered}; got != [...]uint64{78, 69, 9, 50, 7, 9} {
		t.Errorf("totals are %v", got)
	}
	if got := fmt.Sprint(r.UncoveredPaths, r.Rules[0].Hurt, r.Files[0].Skipped.Count); got != "[{/new 9 0}] [{user=*** 2 0}] 1" {
		t.Errorf("uncovered, hurt and skipped are %s", got)
	}
	if len(r.Warnings) != 1 || !strings.Contains(r.Warnings[0], "attribute plan, which is needed by api") {
		t.Errorf("warnings are %q", r.Warnings)
	}
	var sum replay.Point
	for _, p := range r.Timeline {
		sum.Requests, sum.Over = sum.Requests+p.Requests, sum.Over+p.Over
	}
	if api := r.Rules[0].Timeline; sum != (replay.Point{Requests: 78, Over: 9}) || r.StepSeconds != 600 || len(api) != 13 || api[12] != (replay.Point{Requests: 12, Over: 2}) {
		t.Errorf("the timeline sums to %v in steps of %d s, and the rule's is %v", sum, r.StepSeconds, api)
	}
}

func TestALogThatIsMostlyLateIsRefused(t *testing.T) {
	var log traffic
	log.add(200, time.Hour, 10*time.Second, `"path":"/"`)
	log.add(200, 0, 10*time.Second, `"path":"/"`)
	o := replay.Options{Policy: parse(t, "rules: [{name: r, limit: 10/1m}]"), Log: accesslog.Options{Reorder: accesslog.DefaultReorder}}
	_, err := replay.Run(t.Context(), []accesslog.Input{log.input()}, o)
	if err == nil || !strings.Contains(err.Error(), "from line 201 on") {
		t.Fatal(err)
	}
	_, advice, _ := strings.Cut(err.Error(), "--reorder ")
	o.Log.Reorder, _ = time.ParseDuration(advice)
	if r, err := replay.Run(t.Context(), []accesslog.Input{log.input()}, o); err != nil || r.Refused+uint64(r.Files[0].Late.Count) > 0 {
		t.Errorf("with --reorder %s: %v, %+v", advice, err, r)
	}
}

func TestThePageKeepsTextAsTextAndLoadsNothing(t *testing.T) {
	var log traffic
	log.add(3, 0, time.Second, `"user":"<script>alert(1)</script>","path":"/x"`)
	log.add(1, 0, 0, `"path":"/<img src=x>"`)
	var page bytes.Buffer
	p := parse(t, signedIn+`- {name: "<b>", when: path == "/x", by: user, limit: 1/1m}`)
	if err := run(t, replay.Options{Policy: p, Against: p}, log).WriteHTML(&page); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]bool{"<script": false, "<img": false, "<b>": false, "href": false, "ZgotmplZ": false, "&lt;script&gt;": true, "&lt;img": true, `<rect class="over"`: true} {
		if strings.Contains(page.String(), text) != want {
			t.Errorf("has %q: %v", text, !want)
		}
	}
}
