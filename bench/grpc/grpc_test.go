// Package grpc_test measures ShouldRateLimit on the memory store beside an empty,
// equally tuned grpc-go handler. An iteration is one round for each:
//
//	go test -C bench ./grpc -bench . -benchtime 9x
package grpc_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/bench/internal/child"
	"github.com/weir/weir/bench/internal/rlsload"
)

func BenchmarkShouldRateLimit(b *testing.B) {
	weir := child.Build(b, "../..", "./cmd/weir")
	empty := child.Build(b, "..", "./internal/emptyrls")
	const keys = 100_000
	for _, c := range []struct {
		name string
		load rlsload.Load
	}{
		{"uniform-1", rlsload.Load{Descriptors: 1, Keys: keys, Connections: 4, InFlight: 32}},
		{"uniform-3", rlsload.Load{Descriptors: 3, Keys: keys, Connections: 4, InFlight: 32}},
		{"zipf-1", rlsload.Load{Descriptors: 1, Keys: keys, Zipf: true, Connections: 4, InFlight: 32}},
		{"zipf-3", rlsload.Load{Descriptors: 3, Keys: keys, Zipf: true, Connections: 4, InFlight: 32}},
		{"with-deadline", rlsload.Load{Descriptors: 1, Keys: keys, Connections: 4, InFlight: 32, Timeout: 5 * time.Second}},
		{"single-caller", rlsload.Load{Descriptors: 1, Keys: keys, Connections: 1, InFlight: 1}},
		{"fixed-rate", rlsload.Load{Descriptors: 1, Keys: keys, Connections: 4, Rate: 20_000}},
	} {
		b.Run(c.name, func(b *testing.B) {
			ours := rlsload.Server{Name: "weir", Addr: child.FreeAddr(b)}
			ours.Process = child.Start(b, ours.Addr, nil, weir, "serve", "--policy", writePolicy(b, c.load.Descriptors),
				"--state", b.TempDir(), "--grpc", ours.Addr, "--http", "off", "--admin", "off")
			floor := rlsload.Server{Name: "empty", Addr: child.FreeAddr(b)}
			floor.Process = child.Start(b, floor.Addr, nil, empty, "--grpc", floor.Addr)
			rlsload.Compare(b, c.load, ours, floor)
		})
	}
}

// writePolicy gives each descriptor a rule that counts every call and refuses none.
func writePolicy(b *testing.B, descriptors int) string {
	var attributes, rules strings.Builder
	for _, key := range rlsload.DescriptorKeys[:descriptors] {
		fmt.Fprintf(&attributes, "  %s: {}\n", key)
		fmt.Fprintf(&rules, "  - {name: per_%s, by: [%[1]s], limit: 10000000/1m}\n", key)
	}
	path := filepath.Join(b.TempDir(), "weir.yaml")
	if err := os.WriteFile(path, fmt.Appendf(nil, "attributes:\n%srules:\n%s", &attributes, &rules), 0o600); err != nil {
		b.Fatal(err)
	}
	return path
}
