package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

// The periods outlast the test, so that the moment at which the server read its clock decides nothing.
func TestReplayAgreesWithARunningServer(t *testing.T) {
	t.Parallel()
	policy := testbed.Policy(t, `
attributes: {user: {}}
exempt: [{name: health, when: path == "/health"}]
rules:
- {name: everyone, by: ip, limit: 15/1d}
- {name: users, when: user != "", replaces: everyone, by: user, limit: 1/1d, burst: 30}
- {name: search, when: path == "/search", limit: 25/1d, algorithm: sliding_log, mode: shadow}`)
	type verdict struct {
		Reason, Rule string
		Rules        []struct {
			Name, Key       string
			Over            bool
			Used, Remaining int
		}
	}
	server, random := testbed.Serve(t, "--policy", policy), rand.New(rand.NewPCG(1, 0))
	var log strings.Builder
	live := make([]verdict, 200)
	for i := range live {
		fields := fmt.Sprintf(`"attributes":{"user":%q,"ip":"192.0.2.%d","path":%q}`,
			[]string{"", "ann", "bob"}[random.IntN(3)], random.IntN(2), []string{"/", "/search", "/health"}[random.IntN(3)])
		fmt.Fprintf(&log, "{\"time\":%q,%s}\n", time.Now().Format(time.RFC3339Nano), fields)
		if err := json.Unmarshal([]byte(server.Check("{"+fields+"}").Body), &live[i]); err != nil {
			t.Fatal(err)
		}
	}

	replay := testbed.Start(t, nil, "replay", "--policy", policy, "--decisions", testbed.WriteFile(t, filepath.Join(t.TempDir(), "log"), log.String()))
	if status := replay.Wait(); status != 0 || !strings.Contains(replay.Output(), "over_limit") {
		t.Fatalf("exit status %d", status)
	}
	decisions := json.NewDecoder(strings.NewReader(replay.Output()))
	for i, want := range live {
		var got verdict
		if err := decisions.Decode(&got); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("request %d: %v\n  live %+v\nreplay %+v", i, err, want, got)
		}
	}
}
