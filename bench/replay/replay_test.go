// Package replay_test measures the whole of weir replay, from the start of the
// process to its report: beside Rack::Attack deciding in memory, and as the log grows.
// It needs Debian's ruby-rack-attack and ruby-activesupport, and 2 GB of temporary space.
//
//	go test -C bench ./replay -bench . -benchtime 3x
package replay_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/bench/internal/child"
)

const (
	perSecond = 500
	clients   = 100_000
)

// writeLog makes a combined log, or JSON Lines, of clients of whom a few are very busy.
// With disorder, one line in ten is up to a minute behind.
func writeLog(b *testing.B, lines int, asJSON, disorder bool) string {
	file, err := os.Create(filepath.Join(b.TempDir(), "access.log"))
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	w, random := bufio.NewWriter(file), rand.New(rand.NewPCG(1, 0))
	zipf := rand.NewZipf(random, 1.1, 20, clients-1)
	for i := range lines {
		client, at := zipf.Uint64(), time.Unix(1_800_000_000+int64(i/perSecond), 0).UTC()
		if disorder && random.IntN(10) == 0 {
			at = at.Add(-time.Duration(random.IntN(60)) * time.Second)
		}
		ip, user, path := fmt.Sprintf("100.%d.%d.%d", 64+client>>16, client>>8&255, client&255), "", "/health"
		if client%2 == 0 {
			user = fmt.Sprint("user", client)
		}
		if random.IntN(50) > 0 {
			path = fmt.Sprintf([]string{"/api/v4/projects/%d/issues", "/group/project-%d/-/merge_requests"}[random.IntN(2)], random.IntN(10_000))
		}
		const agent = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"
		if asJSON {
			fmt.Fprintf(w, `{"time":%q,"ip":%q,"user":%q,"method":"GET","path":%q,"status":200,"agent":%q}`+"\n", at.Format(time.RFC3339), ip, user, path, agent)
		} else {
			fmt.Fprintf(w, "%s - %s [%s] \"GET %s HTTP/1.1\" 200 512 \"-\" %q\n", ip, max(user, "-"), at.Format("02/Jan/2006:15:04:05 -0700"), path, agent)
		}
	}
	if err := w.Flush(); err != nil {
		b.Fatal(err)
	}
	return file.Name()
}

type result struct {
	seconds, cpu, megabytes float64
	Requests, Refused       int
}

func replay(b *testing.B, weir, log string, lines int) (r result) {
	cmd, start := exec.CommandContext(b.Context(), weir, "replay", "--policy", "weir.yaml", "--format", "json", log), time.Now()
	out, err := cmd.Output()
	r.seconds = time.Since(start).Seconds()
	if err != nil || json.Unmarshal(out, &r) != nil || r.Requests != lines {
		b.Fatalf("weir replay: %v, %d requests of %d", err, r.Requests, lines)
	}
	r.cpu = (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds()
	r.megabytes = float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
	return r
}

// medians runs rounds, and reports the median of each figure.
func medians(b *testing.B, round func() map[string]float64) {
	figures := map[string][]float64{}
	for b.Loop() {
		for unit, value := range round() {
			figures[unit] = append(figures[unit], value)
		}
	}
	b.ReportMetric(0, "ns/op")
	for unit, values := range figures {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
}

// Rack::Attack is spared its start and the parsing. Above 1, a ratio favours Weir.
func BenchmarkAgainstRackAttack(b *testing.B) {
	if exec.CommandContext(b.Context(), "ruby", "-e", `require "rack/attack"; require "active_support"`).Run() != nil {
		b.Skip("needs ruby-rack-attack and ruby-activesupport")
	}
	const lines = 300_000
	weir, combined, jsonl := child.Build(b, "../..", "./cmd/weir"), writeLog(b, lines, false, false), writeLog(b, lines, true, false)
	medians(b, func() map[string]float64 {
		var peer result
		out, err := exec.CommandContext(b.Context(), "ruby", "rack_attack.rb", combined).CombinedOutput()
		if _, scanErr := fmt.Sscan(string(out), &peer.seconds, &peer.cpu, &peer.Refused); err != nil || scanErr != nil {
			b.Fatalf("rack_attack.rb: %v\n%s", err, out)
		}
		figures := map[string]float64{"rack-requests/s": lines / peer.seconds}
		for name, log := range map[string]string{"combined": combined, "jsonl": jsonl} {
			ours := replay(b, weir, log, lines)
			if ours.Refused != peer.Refused || ours.Refused == 0 {
				b.Fatalf("Weir refused %d of %s, and Rack::Attack %d", ours.Refused, name, peer.Refused)
			}
			figures[name+"-requests/s"] = lines / ours.seconds
			figures[name+"-speed:weir/rack"], figures[name+"-cpu:rack/weir"] = peer.seconds/ours.seconds, peer.cpu/ours.cpu
		}
		return figures
	})
}

func BenchmarkScaling(b *testing.B) {
	const short, long = 1_000_000, 10_000_000
	weir, shortLog, longLog := child.Build(b, "../..", "./cmd/weir"), writeLog(b, short, false, true), writeLog(b, long, false, true)
	medians(b, func() map[string]float64 {
		one, ten := replay(b, weir, shortLog, short), replay(b, weir, longLog, long)
		return map[string]float64{
			"1M-s": one.seconds, "10M-s": ten.seconds, "time:10M/1M": ten.seconds / one.seconds, "cpu:10M/1M": ten.cpu / one.cpu,
			"1M-MiB": one.megabytes, "10M-MiB": ten.megabytes,
		}
	})
}
