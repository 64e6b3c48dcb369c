package normal

import (
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
)

func TestEveryPeerHasAnAddress(t *testing.T) {
	for remote, want := range map[string]string{
		"192.0.2.1:80": "192.0.2.1", "192.0.2.1": "192.0.2.1", "[2001:db8::1]:80": "2001:db8::1", "2001:db8::1": "2001:db8::1",
		"": "127.0.0.1", "@": "127.0.0.1", "/run/app.sock": "127.0.0.1", "pipe": "127.0.0.1",
	} {
		if _, got := Address(Peer(remote)); got != want {
			t.Errorf("%q: got %q, want %s", remote, got, want)
		}
	}
}

func TestTheQuickReadingOfIPv4IsNetips(t *testing.T) {
	rng, valid := rand.New(rand.NewPCG(1, 1)), 0
	pick := func(from ...string) string { return from[rng.IntN(len(from))] }
	for range 50_000 {
		fields := make([]string, 3+rng.IntN(3))
		for i := range fields {
			fields[i] = pick("0", "1", "7", "10", "99", "100", "255", "255", "256", "00", "01", "1000", "", "1x", "/")
		}
		host := strings.Join(fields, ".")
		want, err := netip.ParseAddr(host)
		text := host + pick("", ":80")
		if octets, n := leadingIPv4(text); err == nil && (text[:n] != host || netip.AddrFrom4(octets) != want) || err != nil && n > 0 {
			t.Fatalf("%q: got %v and length %d; netip gives %v, %v", text, octets, n, want, err)
		}
		if err == nil {
			valid++
		}
	}
	if valid < 500 {
		t.Fatalf("only %d addresses were valid", valid)
	}
}
