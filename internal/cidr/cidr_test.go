package cidr

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"testing"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"192.0.2.1": "192.0.2.1/32", " 10.1.2.3/8\r": "10.0.0.0/8", "2001:DB8:0::1": "2001:db8::1/128",
		"::ffff:10.0.0.1": "10.0.0.1/32", "::ffff:10.1.0.0/104": "10.0.0.0/8", "fe80::1%eth0": "fe80::1/128", "::/0": "::/0",
	} {
		if got, err := Parse(text); err != nil || got.String() != want {
			t.Errorf("Parse(%q) = %v, %v, want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"", "office", "10.0.0/8", "10.0.0.0/33", "010.0.0.1", "10.0.0.1:80", "10.0.0.*", "::ffff:10.0.0.0/8"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("Parse(%q) = %v, want an error", text, got)
		}
	}
}

func TestSetEdges(t *testing.T) {
	v4 := NewSet([]netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), {}})
	v6 := NewSet([]netip.Prefix{netip.MustParsePrefix("::/0")})
	mapped, zoned := netip.MustParseAddr("::ffff:10.0.0.1"), netip.MustParseAddr("fe80::1%eth0")
	got := []bool{v4.Contains(mapped), v6.Contains(zoned), v6.Contains(mapped), v4.Contains(zoned), v4.Contains(netip.Addr{}), (*Set)(nil).Contains(mapped)}
	if want := []bool{true, true, false, false, false, false}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestSetAgreesWithAScan(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	addr := func() netip.Addr {
		if r.IntN(2) == 0 {
			return netip.AddrFrom4([4]byte{10, 0, 0, byte(r.Uint32())})
		}
		return netip.AddrFrom16([16]byte{0: 0x20, 15: byte(r.Uint32())})
	}
	for range 500 {
		ranges := make([]netip.Prefix, r.IntN(20))
		for i := range ranges {
			a := addr()
			ranges[i] = netip.PrefixFrom(a, a.BitLen()-r.IntN(7))
		}
		set := NewSet(ranges)
		for range 50 {
			a := addr()
			if want := slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(a) }); set.Contains(a) != want {
				t.Fatalf("%v in %v: want %v", a, ranges, want)
			}
		}
	}
}

func BenchmarkContains(b *testing.B) {
	for _, n := range []int{10, 100_000} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			ranges := make([]netip.Prefix, n)
			for i := range ranges {
				ranges[i] = netip.PrefixFrom(netip.AddrFrom4([4]byte{byte(i >> 16), byte(i >> 8), byte(i), 0}), 25)
			}
			set := NewSet(ranges)
			for i := 0; b.Loop(); i++ {
				set.Contains(ranges[i%n].Addr().Next())
			}
		})
	}
}
