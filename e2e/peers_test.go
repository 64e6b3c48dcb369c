package e2e

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/policy"
)

// The tests in peers_*_test.go give the same hits to Weir and to another
// limiter, each on a clock that the hits set, and compare the answers.

// peerHit is one request. The scripts in testdata/peers read a JSON list of them.
type peerHit struct {
	// Time is in Unix microseconds.
	Time   int64             `json:"time"`
	Method string            `json:"method"`
	URI    string            `json:"uri"`
	IP     string            `json:"ip"`
	Header map[string]string `json:"header"`
	Cost   int64             `json:"cost"`
}

// peerAnswer is the reply to a hit. The scripts write a JSON list of them.
type peerAnswer struct {
	Status int
	// Header has its names in lower case.
	Header map[string]string
	// Delay is how long the hit was held.
	Delay time.Duration
}

// peerStart lies 20 s past a whole hour.
var peerStart = time.Date(2027, 1, 4, 12, 0, 20, 0, time.UTC)

// hitsOf reads hits written as "[+GAP] [METHOD] [/URI] [@IP] [Header=VALUE] [*COST]".
func hitsOf(lines ...string) (hits []peerHit) {
	now := peerStart
	for _, line := range lines {
		hit := peerHit{Method: http.MethodGet, URI: "/", IP: "192.0.2.1", Header: map[string]string{}, Cost: 1}
		for word := range strings.FieldsSeq(line) {
			switch name, value, isHeader := strings.Cut(word, "="); {
			case word[0] == '+':
				now = now.Add(must(time.ParseDuration(word)))
			case word[0] == '/':
				hit.URI = word
			case word[0] == '@':
				hit.IP = word[1:]
			case word[0] == '*':
				must(fmt.Sscan(word[1:], &hit.Cost))
			case isHeader:
				hit.Header[name] = value
			default:
				hit.Method = word
			}
		}
		hit.Time = now.UnixMicro()
		hits = append(hits, hit)
	}
	return hits
}

// peerTraffic makes n hits, each from one choice out of every list, in the words
// of hitsOf. They come in bursts, trickles and lulls. Gaps are multiples of tick,
// so that many hits fall on the very edge of a window.
func peerTraffic(seed uint64, n int, tick time.Duration, lists ...[]string) []peerHit {
	random, lines := rand.New(rand.NewPCG(seed, 0)), make([]string, n)
	pace := 0
	for i := range lines {
		if random.IntN(25) == 0 {
			pace = []int{0, 1, 2, 8}[random.IntN(4)]
		}
		gap := random.IntN(pace + 1)
		if random.IntN(60) == 0 {
			gap = random.IntN(150)
		}
		lines[i] = fmt.Sprint("+", tick*time.Duration(gap))
		for _, list := range lists {
			lines[i] += " " + list[random.IntN(len(list))]
		}
	}
	return hitsOf(lines...)
}

// weirAnswers plays hits to an engine that enforces the policy in text. The
// application behind it answers with the status in the header App-Status, or 200.
func weirAnswers(t *testing.T, text string, hits []peerHit) (answers []peerAnswer) {
	t.Helper()
	p, err := policy.Parse("weir.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	now := peerStart.UnixMicro()
	engine := weir.New(p, weir.Options{Clock: func() int64 { return now }, Logger: slog.New(slog.DiscardHandler)})
	for _, hit := range hits {
		now = hit.Time
		raw := &weir.HTTPRequest{Method: hit.Method, URI: hit.URI, Peer: hit.IP, Header: http.Header{}}
		for name, value := range hit.Header {
			raw.Header.Set(name, value)
		}
		d := must(engine.Check(t.Context(), weir.Request{HTTP: raw, Costs: []weir.Cost{{Amount: hit.Cost}}}))
		answer := peerAnswer{d.Status(), map[string]string{}, d.Delay}
		d.EachHeader(func(name, value string) { answer.Header[strings.ToLower(name)] = strings.Clone(value) })
		if d.Allowed {
			answer.Status = must(strconv.Atoi(cmp.Or(hit.Header["App-Status"], "200")))
		}
		if err := d.Finish(t.Context(), weir.Result{Status: answer.Status}); err != nil {
			t.Fatal(err)
		}
		answers = append(answers, answer)
	}
	return answers
}

// scriptAnswers plays hits to a script in testdata/peers.
func scriptAnswers(t *testing.T, hits []peerHit, interpreter, script string, args ...string) (answers []peerAnswer) {
	t.Helper()
	const installed = "../.tools/peers/" // by scripts/tools
	program := testbed.Need(t, installed+"bin/"+interpreter)
	script = filepath.Join("testdata", "peers", script)
	// A change to these must void cached results.
	_, _ = must(os.Stat(script)), must(os.Stat(installed+".pins"))
	cmd := exec.CommandContext(t.Context(), program, append([]string{script}, args...)...)
	cmd.Env = append(os.Environ(), "PYTHONPATH="+installed+"python", "NODE_PATH="+installed+"node_modules:../clients/node/node_modules")
	var complaints strings.Builder
	cmd.Stdin, cmd.Stderr = bytes.NewReader(must(json.Marshal(hits))), &complaints
	output, err := cmd.Output()
	if err = cmp.Or(err, json.Unmarshal(output, &answers)); err != nil || len(answers) != len(hits) {
		t.Fatalf("%s gave %d answers to %d hits: %v\n%s", script, len(answers), len(hits), err, &complaints)
	}
	return answers
}

// wantSameAnswers compares the statuses and the named headers of generated traffic.
func wantSameAnswers(t *testing.T, hits []peerHit, theirs, ours []peerAnswer, headers ...string) {
	t.Helper()
	refused := 0
	for i, hit := range hits {
		if a, b := spellAnswers(theirs[i:i+1], headers...), spellAnswers(ours[i:i+1], headers...); a != b {
			t.Fatalf("hit %d, %+v: the peer gives %s, and Weir %s", i, hit, a, b)
		}
		if status := theirs[i].Status; status == http.StatusTooManyRequests || status == http.StatusForbidden {
			refused++
		}
	}
	if refused < len(hits)/10 || refused > len(hits)*9/10 {
		t.Fatalf("%d of %d hits were refused, which shows too little", refused, len(hits))
	}
}

// spellAnswers writes each status, followed by those of the named headers that are there: "200 429/40".
func spellAnswers(answers []peerAnswer, headers ...string) string {
	words := make([]string, len(answers))
	for i, answer := range answers {
		words[i] = fmt.Sprint(answer.Status)
		for _, name := range headers {
			if value := answer.Header[name]; value != "" {
				words[i] += "/" + value
			}
		}
	}
	return strings.Join(words, " ")
}

// peerDifference is a case in which Weir means to answer otherwise than the peer.
type peerDifference struct {
	// setup configures the peer, and rules is Weir's policy after "rules:".
	setup, rules string
	// hits are in the words of hitsOf, with commas between them.
	hits    string
	headers []string
	// theirs and ours are in the words of spellAnswers.
	theirs, ours string
}

// pinDifferences checks each case, and that the page has a row of that name.
func pinDifferences(t *testing.T, page string, peer func(*testing.T, string, []peerHit) []peerAnswer, cases map[string]peerDifference) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if !strings.Contains(docsPage(page), "\n| "+name+" |") {
				t.Errorf("%s has no row for this", page)
			}
			hits := hitsOf(strings.Split(c.hits, ",")...)
			if got := spellAnswers(weirAnswers(t, "rules: "+c.rules, hits), c.headers...); got != c.ours {
				t.Errorf("Weir gives %s, want %s", got, c.ours)
			}
			if got := spellAnswers(peer(t, c.setup, hits), c.headers...); got != c.theirs {
				t.Errorf("the peer gives %s, want %s", got, c.theirs)
			}
		})
	}
}

func docsPage(name string) string {
	return string(must(os.ReadFile(filepath.Join("..", "docs", name))))
}

func docsBlock(page, language string) string { return codeBlock(docsPage(page), language) }

// codeBlock is the first block of code in a language.
func codeBlock(markdown, language string) string {
	return regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(markdown)[1]
}
