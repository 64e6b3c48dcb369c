package grpc_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/bench/internal/child"
	"github.com/weir/weir/bench/internal/rlsload"
	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
)

// limits are one limit for each value of each descriptor, which every server is given in its own words.
type limits struct {
	descriptors, perMinute int
	// algorithm is for a policy. The other files have fixed windows.
	algorithm string
}

// each fills in format for each descriptor, with its key, its index and the limit.
func (l limits) each(format string) string {
	var text strings.Builder
	for i, key := range rlsload.DescriptorKeys[:l.descriptors] {
		fmt.Fprintf(&text, format+"\n", key, i, l.perMinute)
	}
	return text.String()
}

func (l limits) policy(b *testing.B) string {
	rule := "  - {name: per_%[1]s, by: [%[1]s], limit: %[3]d/1m"
	if l.algorithm != "" {
		rule += ", algorithm: " + l.algorithm
	}
	return testbed.Policy(b, "attributes:\n"+l.each("  %[1]s: {}")+"rules:\n"+l.each(rule+"}"))
}

func (l limits) envoyConfig(b *testing.B) string {
	text := "domain: " + rlsload.Domain + "\ndescriptors:\n" + l.each("  - {key: %[1]s, rate_limit: {unit: minute, requests_per_unit: %[3]d}}")
	return filepath.Dir(testbed.WriteFile(b, filepath.Join(b.TempDir(), "app", "config", "bench.yaml"), text))
}

// store is one server of Redis's protocol, or a Cluster with its primaries first.
type store struct {
	url     string
	servers []*redistest.Server
}

func storeOptions() redistest.Options {
	return redistest.Options{Program: os.Getenv("WEIR_BENCH_STORE")}
}

func single(b *testing.B) *store {
	s := redistest.Single(b, storeOptions())
	return &store{s.URL(), []*redistest.Server{s}}
}

func (s *store) cpu() (total time.Duration) {
	for _, server := range s.servers {
		total += server.CPU()
	}
	return total
}

type weir struct {
	rlsload.Server
	admin string
}

// startWeir counts in memory if s is nil.
func startWeir(b *testing.B, name string, s *store, args ...string) weir {
	w := weir{rlsload.Server{Name: name, Addr: testbed.FreeAddress(b)}, testbed.FreeAddress(b)}
	args = append([]string{testbed.Binary(b), "serve", "--grpc", w.Addr, "--admin", w.admin, "--http", "off"}, args...)
	if s == nil {
		args = append(args, "--state", b.TempDir())
	} else {
		// A decision that gave up on the store would be cheaper than the peers', which wait.
		args, w.StoreCPU = append(args, "--store", s.url, "--store-timeout", "10s"), s.cpu
	}
	w.Process = child.Start(b, w.Addr, nil, args...)
	return w
}

func (w weir) metric(b *testing.B, name string) float64 {
	text := testbed.Fetch(b, http.MethodGet, "http://"+w.admin+"/metrics", "").Body
	match := regexp.MustCompile(`(?m)^` + name + ` (.+)$`).FindStringSubmatch(text)
	if match == nil {
		b.Fatalf("no %s in:\n%s", name, text)
	}
	value, err := strconv.ParseFloat(match[1], 64)
	if err != nil {
		b.Fatal(err)
	}
	return value
}

func (w weir) reportBatches(b *testing.B) {
	b.ReportMetric(w.metric(b, "weir_store_operations_total")/w.metric(b, "weir_store_calls_total"), w.Name+"-ops/script")
}

// tuned has envoyproxy/ratelimit pipeline its commands on one connection, and collect less often.
var tuned = []string{"REDIS_POOL_SIZE=1", "GOGC=800"}

func startPeers(b *testing.B, l limits) []rlsload.Server {
	return slices.Concat(startRatelimit(b, "tuned", l, single(b), tuned...), startRatelimit(b, "stock", l, single(b)), startLimitador(b, l, single(b)))
}

// startRatelimit returns the server, or none if there is no program.
func startRatelimit(b *testing.B, name string, l limits, s *store, settings ...string) []rlsload.Server {
	program := os.Getenv("WEIR_PEER_RATELIMIT")
	if program == "" {
		return nil
	}
	server := rlsload.Server{Name: name, Addr: testbed.FreeAddress(b), StoreCPU: s.cpu}
	env := append([]string{
		"RUNTIME_ROOT=" + filepath.Dir(filepath.Dir(l.envoyConfig(b))), "RUNTIME_SUBDIRECTORY=app",
		"USE_STATSD=false", "REDIS_SOCKET_TYPE=tcp", "REDIS_URL=" + strings.TrimPrefix(s.url, "redis://"),
	}, settings...)
	if len(s.servers) > 1 {
		env = append(env, "REDIS_TYPE=cluster")
	}
	for prefix, addr := range map[string]string{"GRPC_": server.Addr, "DEBUG_": testbed.FreeAddress(b), "": testbed.FreeAddress(b)} {
		host, port, _ := net.SplitHostPort(addr)
		env = append(env, prefix+"HOST="+host, prefix+"PORT="+port)
	}
	server.Process = child.Start(b, server.Addr, env, program)
	return []rlsload.Server{server}
}

// startLimitador is as startRatelimit, and counts in memory if s is nil.
func startLimitador(b *testing.B, l limits, s *store) []rlsload.Server {
	program := os.Getenv("WEIR_PEER_LIMITADOR")
	if program == "" {
		return nil
	}
	server := rlsload.Server{Name: "limitador", Addr: testbed.FreeAddress(b)}
	file := testbed.WriteFile(b, filepath.Join(b.TempDir(), "limits.yaml"),
		l.each("- {namespace: "+rlsload.Domain+`, max_value: %[3]d, seconds: 60, conditions: [], variables: ["descriptors[%[2]d].%[1]s"]}`))
	host, port, _ := net.SplitHostPort(server.Addr)
	_, httpPort, _ := net.SplitHostPort(testbed.FreeAddress(b))
	args := []string{program, "--rls-ip", host, "--rls-port", port, "--http-ip", host, "--http-port", httpPort, file}
	if s == nil {
		args = append(args, "memory", "--cache", strconv.Itoa(keys*l.descriptors))
	} else {
		args, server.StoreCPU = append(args, "redis", s.url), s.cpu
	}
	server.Process = child.Start(b, server.Addr, nil, args...)
	return []rlsload.Server{server}
}
