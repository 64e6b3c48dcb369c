package http_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/bench/internal/child"
	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/store/redis"
)

// In ticketPolicy each action has one rule, which refuses nothing.
const ticketPolicy = `
attributes: {user: {}}
rules:
  - {name: plain, action: plain, by: [user], unit: tokens, cost: 900, settle: false, limit: 1B/1h}
  - {name: tokens, action: tokens, by: [user], unit: tokens, cost: 900, limit: 1B/1h}
  - {name: slot, action: slot, by: [user], concurrency: 100}
`

// visitor makes one request of an action, and finishes it if it holds anything.
type visitor func(action, user string) error

// BenchmarkFinish times a check and its finish beside a plain check, on 100,000 keys. It
// compares the CPU time of Weir and the store together, leaving out an HTTP caller's own.
func BenchmarkFinish(b *testing.B) {
	for _, kept := range []string{"memory", "redis"} {
		for _, way := range []string{"go", "go-by-ticket", "http"} {
			b.Run(kept+"/"+way, func(b *testing.B) {
				url, storeCPU, callers := "memory", func() time.Duration { return 0 }, 1
				if kept == "redis" {
					server := redistest.Single(b, redistest.Options{})
					url, storeCPU, callers = server.URL(), server.CPU, connections
				}
				var visitors []visitor
				cpu := func() time.Duration { return time.Duration(ownCPU(b)) }
				if way == "http" {
					visitors, cpu = overHTTP(b, url)
				} else {
					visitors = inProcess(b, url, callers, map[string]weir.Finish{"go-by-ticket": weir.FinishByTicket}[way])
				}
				compareActions(b, visitors, func() time.Duration { return cpu() + storeCPU() })
			})
		}
	}
}

func compareActions(b *testing.B, visitors []visitor, cpu func() time.Duration) {
	users := make([]string, clients)
	for i := range users {
		users[i] = "user-" + strconv.Itoa(i)
	}
	costs, sent := map[string][]float64{}, 0
	for ; b.Loop(); sent += perRound {
		for _, action := range []string{"plain", "tokens", "slot"} {
			before := cpu()
			var group sync.WaitGroup
			for first, visit := range visitors {
				group.Go(func() {
					for i := first; i < perRound; i += len(visitors) {
						if err := visit(action, users[(sent+i)%clients]); err != nil {
							b.Error(err)
							return
						}
					}
				})
			}
			group.Wait()
			costs[action] = append(costs[action], float64(cpu()-before)/perRound)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(costs["plain"]), "plain-cpu-ns")
	b.ReportMetric(medianRatio(costs["tokens"], costs["plain"]), "times-for-tokens")
	b.ReportMetric(medianRatio(costs["slot"], costs["plain"]), "times-for-a-slot")
}

func inProcess(b *testing.B, url string, callers int, finish weir.Finish) (visitors []visitor) {
	p, err := policy.Parse("weir.yaml", []byte(ticketPolicy))
	if err != nil {
		b.Fatal(err)
	}
	options := weir.Options{Logger: slog.New(slog.DiscardHandler)}
	if url != "memory" {
		shared, err := redis.Open(url, redis.Options{Timeout: 10 * time.Second, Logger: options.Logger})
		if err != nil {
			b.Fatal(err)
		}
		b.Cleanup(func() { _ = shared.Close() })
		options.Store = shared
	}
	engine, ctx := weir.New(p, options), context.Background()
	result := weir.Result{Status: 200, Costs: []weir.Cost{{Unit: "tokens", Amount: 812}}}
	for range callers {
		d, request := new(weir.Decision), &weir.Request{Attributes: weir.Attrs("user", ""), Finish: finish}
		visitors = append(visitors, func(action, user string) error {
			request.Action, request.Attributes[0].Value = action, user
			if err := engine.Decide(ctx, request, d); err != nil || !d.Allowed || d.Degraded || d.Holds() == (action == "plain") {
				return errors.Join(err, fmt.Errorf("decision %s", d.AppendJSON(nil)))
			}
			return d.Finish(ctx, result)
		})
	}
	return visitors
}

func overHTTP(b *testing.B, url string) (visitors []visitor, cpu func() time.Duration) {
	file, addr := filepath.Join(b.TempDir(), "weir.yaml"), testbed.FreeAddress(b)
	if err := os.WriteFile(file, []byte(ticketPolicy), 0o600); err != nil {
		b.Fatal(err)
	}
	command := []string{child.Build(b, "../..", "./cmd/weir"), "serve", "--policy", file, "--http", addr, "--grpc", "off", "--admin", "off"}
	if url != "memory" {
		command = append(command, "--store", url, "--store-timeout", "10s")
	}
	process := child.Start(b, addr, nil, command...)
	for range connections {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			b.Fatal(err)
		}
		b.Cleanup(func() { _ = conn.Close() })
		buffer := make([]byte, 4096)
		post := func(path, body, status string) ([]byte, error) {
			_ = conn.SetDeadline(time.Now().Add(time.Minute))
			_, _ = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: weir\r\nContent-Length: %d\r\n\r\n%s", path, len(body), body)
			n, err := conn.Read(buffer)
			if err != nil || !bytes.HasPrefix(buffer[:n], []byte("HTTP/1.1 "+status)) {
				return nil, errors.Join(err, fmt.Errorf("got %q", buffer[:n]))
			}
			return buffer[:n], nil
		}
		visitors = append(visitors, func(action, user string) error {
			reply, err := post("/v1/check", `{"action":"`+action+`","attributes":{"user":"`+user+`"}}`, "200")
			if err != nil || action == "plain" {
				return err
			}
			_, ticket, _ := bytes.Cut(reply, []byte(`"ticket":"`))
			ticket, _, _ = bytes.Cut(ticket, []byte(`"`))
			_, err = post("/v1/finish", `{"ticket":"`+string(ticket)+`","cost":{"tokens":812},"status":200}`, "204")
			return err
		})
	}
	return visitors, func() time.Duration { return process.CPU(b) }
}
