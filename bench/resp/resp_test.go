// Package resp_test measures CL.THROTTLE on the memory store beside redis-cell in
// Redis, both under redis-benchmark. An iteration is one round for each:
//
//	WEIR_PEER_REDIS_CELL=/path/to/libredis_cell.so go test -C bench ./resp -bench . -benchtime 9x
package resp_test

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/bench/internal/child"
	"github.com/weir/weir/internal/testbed"
)

type load struct {
	name                         string
	connections, pipeline, calls int
	parameters                   string
}

type server struct {
	addr string
	*child.Process
}

func BenchmarkThrottle(b *testing.B) {
	module := os.Getenv("WEIR_PEER_REDIS_CELL")
	if module == "" {
		b.Skip("needs redis-cell: set WEIR_PEER_REDIS_CELL to the path of libredis_cell.so")
	}
	weir := child.Build(b, "../..", "./cmd/weir")
	// Under both, a key outlives the benchmark. A refusal saves redis-cell its write.
	const admitting, refusing = "100000 10 3600", "0 1 3600"
	for _, l := range []load{
		{"unpipelined", 50, 1, 100_000, admitting},
		{"single-caller", 1, 1, 30_000, admitting},
		{"pipelined-16", 50, 16, 500_000, admitting},
		{"pipelined-128", 8, 128, 500_000, admitting},
		{"pipelined-16-refused", 50, 16, 500_000, refusing},
	} {
		b.Run(l.name, func(b *testing.B) {
			ours := server{addr: testbed.FreeAddress(b)}
			ours.Process = child.Start(b, ours.addr, nil, weir, "serve", "--policy", "../../examples/quickstart/weir.yaml",
				"--state", b.TempDir(), "--resp", ours.addr, "--http", "off", "--grpc", "off", "--admin", "off")
			peer := server{addr: testbed.FreeAddress(b)}
			host, port, _ := net.SplitHostPort(peer.addr)
			peer.Process = child.Start(b, peer.addr, nil, "redis-server", "--bind", host, "--port", port,
				"--save", "", "--dir", b.TempDir(), "--loadmodule", module)
			l.compare(b, [2]server{ours, peer})
		})
	}
}

// compare reports medians. Ratios are taken round by round, and above 1 they favour Weir.
func (l load) compare(b *testing.B, servers [2]server) {
	for _, s := range servers {
		l.round(b, s)
	}
	figures := map[string][]float64{}
	for first := 0; b.Loop(); first++ {
		var rate, cpu, client [2]float64
		for turn := range servers {
			i := (first + turn) % len(servers)
			rate[i], cpu[i], client[i] = l.round(b, servers[i])
		}
		for unit, value := range map[string]float64{
			"weir-calls/s": rate[0], "cell-calls/s": rate[1], "calls:weir/cell": rate[0] / rate[1],
			"weir-cpu-µs": cpu[0], "cell-cpu-µs": cpu[1], "cpu:cell/weir": cpu[1] / cpu[0],
			"weir-client-µs": client[0], "cell-client-µs": client[1],
		} {
			figures[unit] = append(figures[unit], value)
		}
	}
	b.ReportMetric(0, "ns/op")
	for unit, values := range figures {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
}

// round returns calls a second, and the microseconds of CPU for each in the server and in redis-benchmark,
// whose one thread sets the rate if it takes more. An error reply fails it.
func (l load) round(b *testing.B, s server) (rate, cpu, client float64) {
	host, port, _ := net.SplitHostPort(s.addr)
	args := fmt.Sprintf("-h %s -p %s -c %d -P %d -n %d -r 100000 --csv CL.THROTTLE user:__rand_int__ %s",
		host, port, l.connections, l.pipeline, l.calls, l.parameters)
	before := s.CPU(b)
	cmd := exec.CommandContext(b.Context(), "redis-benchmark", strings.Fields(args)...)
	out, err := cmd.Output()
	used := s.CPU(b) - before
	rows, _ := csv.NewReader(bytes.NewReader(out)).ReadAll()
	if err != nil || len(rows) != 2 {
		b.Fatalf("redis-benchmark %s: %v\n%s", args, err, out)
	}
	if rate, err = strconv.ParseFloat(rows[1][1], 64); err != nil {
		b.Fatal(err)
	}
	each := func(d time.Duration) float64 { return d.Seconds() * 1e6 / float64(l.calls) }
	return rate, each(used), each(cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime())
}
