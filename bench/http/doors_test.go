// Package http_test measures the HTTP doors, each beside its peer in one run:
//
//	go test -C bench ./http -bench . -benchtime 15x
package http_test

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/bench/internal/child"
	"github.com/weir/weir/internal/testbed"
)

const (
	// oneRule counts every request and refuses none.
	oneRule     = "rules: [{name: everyone, by: [ip], limit: 1000000/1m}]"
	clients     = 100_000
	connections = 32
	perRound    = 20_000
)

func clientIP(n int) string { return fmt.Sprintf("11.%d.%d.%d", n>>16, n>>8&255, n&255) }

// BenchmarkDoors drives the weir program over loopback. Both sides get the same bytes.
func BenchmarkDoors(b *testing.B) {
	weir, floor := child.Build(b, "../..", "./cmd/weir"), child.Build(b, "..", "./http/floor")
	policy := filepath.Join(b.TempDir(), "weir.yaml")
	if err := os.WriteFile(policy, []byte("trusted_proxies: [127.0.0.1]\n"+oneRule), 0o600); err != nil {
		b.Fatal(err)
	}
	start := func(b *testing.B, addressFlag string, command ...string) *server {
		s := &server{addr: testbed.FreeAddress(b)}
		if command[0] == weir {
			command = append(command, "--policy", policy, "--state", b.TempDir(), "--grpc", "off", "--admin", "off")
		}
		s.process = child.Start(b, s.addr, nil, append(command, addressFlag, s.addr)...)
		return s
	}
	const browser = "Host: shop.test\r\nUser-Agent: Mozilla/5.0\r\nAccept: */*\r\nAccept-Encoding: gzip\r\n"

	b.Run("forward-auth", func(b *testing.B) {
		compare(b, start(b, "--http", weir, "serve"), start(b, "--listen", floor), func(ip string) string {
			return "GET /v1/auth HTTP/1.1\r\n" + browser + "X-Forwarded-Method: GET\r\nX-Forwarded-Proto: https\r\n" +
				"X-Forwarded-Host: shop.test\r\nX-Forwarded-Uri: /api/items?page=2\r\nX-Forwarded-For: " + ip + "\r\n\r\n"
		})
	})
	b.Run("check", func(b *testing.B) {
		compare(b, start(b, "--http", weir, "serve"), start(b, "--listen", floor), func(ip string) string {
			body := `{"attributes":{"method":"GET","path":"/api/items","ip":"` + ip + `"}}`
			return fmt.Sprintf("POST /v1/check HTTP/1.1\r\nHost: weir\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
		})
	})
	b.Run("proxy", func(b *testing.B) {
		app := start(b, "--listen", floor).addr
		compare(b, start(b, "--listen", weir, "proxy", "--upstream", "http://"+app), start(b, "--listen", floor, "--upstream", app), func(ip string) string {
			return "GET /api/items?page=2 HTTP/1.1\r\n" + browser + "X-Forwarded-For: " + ip + "\r\n\r\n"
		})
	})
}

type server struct {
	addr    string
	process *child.Process
	conns   []net.Conn
	sent    int
	// rates and cpus have a value for each round.
	rates, cpus []float64
}

// compare gives each server a round in every iteration, in turns, and reports medians.
func compare(b *testing.B, ours, floor *server, request func(ip string) string) {
	requests := make([][]byte, clients)
	for i := range requests {
		requests[i] = []byte(request(clientIP(i)))
	}
	servers := []*server{ours, floor}
	for _, s := range servers {
		for range connections {
			conn, err := net.Dial("tcp", s.addr)
			if err != nil {
				b.Fatal(err)
			}
			b.Cleanup(func() { _ = conn.Close() })
			s.conns = append(s.conns, conn)
		}
		s.round(b, requests)
		s.rates, s.cpus = nil, nil
	}
	for b.Loop() {
		for _, s := range servers {
			s.round(b, requests)
		}
		slices.Reverse(servers)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(ours.rates), "weir-calls/s")
	b.ReportMetric(median(floor.rates), "floor-calls/s")
	b.ReportMetric(100*medianRatio(ours.rates, floor.rates), "%-of-floor")
	b.ReportMetric(median(ours.cpus), "weir-cpu-µs")
	b.ReportMetric(median(floor.cpus), "floor-cpu-µs")
}

func (s *server) round(b *testing.B, requests [][]byte) {
	cpu, began := s.process.CPU(b), time.Now()
	var callers sync.WaitGroup
	for first, conn := range s.conns {
		callers.Go(func() {
			_ = conn.SetDeadline(began.Add(time.Minute))
			reply := make([]byte, 4096)
			for i := first; i < perRound; i += connections {
				// The client shares the CPUs, so it does little: a small reply is written, and so read, in one piece.
				_, _ = conn.Write(requests[(s.sent+i)%len(requests)])
				if n, err := conn.Read(reply); err != nil || !bytes.HasPrefix(reply[:n], []byte("HTTP/1.1 200")) {
					b.Errorf("got %q, %v", reply[:n], err)
					return
				}
			}
		})
	}
	callers.Wait()
	s.sent += perRound
	s.rates = append(s.rates, perRound/time.Since(began).Seconds())
	s.cpus = append(s.cpus, (s.process.CPU(b)-cpu).Seconds()*1e6/perRound)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func medianRatio(over, under []float64) float64 {
	ratios := slices.Clone(over)
	for i := range ratios {
		ratios[i] /= under[i]
	}
	return median(ratios)
}
