package replay_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/compare"
	"github.com/weir/weir/internal/replay"
)

const (
	signedIn   = "attributes: {user: {}, csrf: {}}\nrules:\n"
	wholeTally = signedIn + `- {name: web, when: '!path.startsWith("/api/") || csrf != ""', by: user, limit: 100/1m}`
	splitTally = signedIn + `- {name: web, when: '!path.startsWith("/api/")', by: user, limit: 100/1m}
- {name: frontend, when: 'path.startsWith("/api/") && csrf != ""', by: user, limit: 100/1m}`
)

// browsing has 46% of each user's requests go to the API. One user in four makes 150 in a minute, across the clock's minute.
func browsing() (log traffic) {
	for user := range 20 {
		hundredths := 1
		if user%4 == 0 {
			hundredths = 3
		}
		start := time.Duration(20+user) * time.Second
		log.add(27*hundredths, start, 540*time.Millisecond, `"user":"u%d","path":"/issues"`, user)
		log.add(23*hundredths, start, 630*time.Millisecond, `"user":"u%d","path":"/api/graphql","csrf":"x"`, user)
	}
	return log.sorted()
}

func against(t *testing.T, old, current string, mappings ...compare.Mapping) *compare.Summary {
	t.Helper()
	return run(t, replay.Options{Against: parse(t, old), Policy: parse(t, current), Compare: compare.Options{Mappings: mappings}}, browsing()).Comparison
}

// GitLab split "a web page or a browser's API call" into two rules, which gave every user two allowances.
func TestASplitTallyFailsTheGate(t *testing.T) {
	found := against(t, wholeTally, splitTally)
	web := found.Rules[0]
	if found.Pass || web.Verdict != compare.Fail || web.Old.Refused != 5*50 || *web.Ratio != 0 || found.NewlyAdmitted.Requests != 5*50 {
		t.Errorf("%+v", found)
	}
	if want := []compare.Share{{Rule: "frontend", Requests: 690, Share: 0.46}}; !slices.Equal(web.Moved, want) || slices.Contains(web.Causes, compare.Alignment) {
		t.Errorf("moved %v, causes %v", web.Moved, web.Causes)
	}

	mapped := against(t, wholeTally, splitTally, compare.Mapping{Old: []string{"web"}, New: []string{"web", "frontend"}})
	both := mapped.Rules[0]
	if mapped.Pass || both.Old.Matched != both.New.Matched || !slices.Equal(both.Causes, []compare.Cause{compare.Split}) || !strings.Contains(both.Note, "46.0% in frontend") {
		t.Errorf("mapped: %+v", both)
	}
}

func TestARewriteThatKeepsTheTallyPasses(t *testing.T) {
	rewritten := signedIn + `- {name: site, id: web, when: '!(path.startsWith("/api/") && csrf == "")', by: user, limit: 100 per minute}`
	found := against(t, wholeTally, rewritten)
	if r := found.Rules[0]; !found.Pass || len(found.Rules) != 1 || r.Verdict != compare.Pass || *r.Ratio != 1 || r.Note != "" {
		t.Errorf("%+v", found)
	}
}

func TestAShiftOfAlignmentIsReportedAsSuch(t *testing.T) {
	onTheClock := strings.Replace(wholeTally, "100/1m", "100/1m, align: clock", 1)
	r := against(t, onTheClock, wholeTally).Rules[0]
	if r.Old.Refused == r.New.Refused || !slices.Equal(r.Causes, []compare.Cause{compare.Alignment}) || len(r.Moved) > 0 {
		t.Errorf("%+v", r)
	}
	for _, more := range []string{"limit: 90/1m", "limit: 100/1m, count_refused: true", "limit: 100/1m, ban: 1h", "limit: 100/1m, mode: shadow"} {
		r := against(t, onTheClock, strings.Replace(wholeTally, "limit: 100/1m", more, 1)).Rules[0]
		if len(r.Causes) == 0 || slices.Contains(r.Causes, compare.Alignment) {
			t.Errorf("with %s as well: %v", more, r.Causes)
		}
	}
}

// GitLab swapped two limits by mistake, and took two months of dry run to see it.
func TestTransposedThresholdsShowInOneReplay(t *testing.T) {
	const limits = signedIn + `- {name: api, when: 'path == "/api"', by: user, limit: %d/1m, mode: shadow}
- {name: web, when: 'path == "/"', by: user, limit: %d/1m, mode: shadow}`
	var log traffic
	random := rand.New(rand.NewPCG(1, 0))
	for user := range 1000 {
		calls := 1 + random.IntN(3)
		if user < 30 {
			calls = 21 + user%15 // integrations, which the API's limit was chosen for
		} else if user == 30 {
			calls = 300 // a runaway loop
		}
		log.add(calls, time.Duration(user)*time.Second, 100*time.Millisecond, `"user":"u%d","path":"/api"`, user)
		log.add(user%10/9, time.Duration(user)*time.Second, time.Second, `"user":"u%d","path":"/"`, user)
	}
	replayed := func(api, web int64) replay.Rule {
		return run(t, replay.Options{Policy: parse(t, fmt.Sprintf(limits, api, web))}, log.sorted()).Rules[0]
	}

	swapped := replayed(20, 40)
	peaks := swapped.Peaks[0]
	if peaks.KeysOver.Value != 31 || peaks.Spare999.Value != 35 || swapped.Hurt[0].Key != "user=u30" || swapped.Hurt[1].Count != 15 || swapped.Refused != 0 {
		t.Errorf("swapped: %+v", swapped)
	}
	if meant := replayed(40, 20); meant.Peaks[0].KeysOver.Value != 1 || len(meant.Hurt) != 1 || meant.WouldRefuse != 260 {
		t.Errorf("as meant: %+v", meant)
	}
}
