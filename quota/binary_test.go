package quota

import (
	"testing"
	"time"
)

func TestBinaryRoundTrip(t *testing.T) {
	monthly := MustParse("5/1mo")
	monthly.Align = Calendar
	monthly.Zone, _ = time.LoadLocation("Europe/Berlin")
	for _, q := range []Quota{
		MustParse("100/1m"), MustParse("0/1ms"), MustParse("1k/1d").WithBurst(7), monthly, {Limit: Unlimited},
		{Limit: MaxAmount, Period: MaxPeriod, Algorithm: Leases}, {Limit: 1, Period: time.Hour, Algorithm: SlidingWindow, Align: Clock},
	} {
		b, err := q.AppendBinary([]byte("<"))
		if err != nil {
			t.Fatal(err)
		}
		got, rest, err := ReadBinary(append(b[1:], '>'))
		sameZone := got.Zone.String() == q.Zone.String()
		if got.Zone = q.Zone; err != nil || got != q || !sameZone || string(rest) != ">" {
			t.Errorf("%+v came back as %+v, %q, %v", q, got, rest, err)
		}
		for end := 1; end < len(b); end++ {
			if _, _, err := ReadBinary(b[1:end]); err == nil {
				t.Errorf("%s: %d bytes are enough", q, end-1)
			}
		}
	}
	for _, q := range []Quota{{Limit: 1}, {Limit: 1, Period: day, Align: Calendar, Zone: time.FixedZone("east", 1)}} {
		if b, err := q.AppendBinary(nil); err == nil || len(b) > 0 {
			t.Errorf("%+v was written as %q", q, b)
		}
	}
}

func FuzzReadBinary(f *testing.F) {
	f.Add([]byte("\x00\x64\x80\x8e\xce\x1c"))
	f.Add([]byte("\x07\x64\x80\x8e\xce\x1c"))
	f.Add([]byte("\x90\x01\x80\xc0\xdd\xee\xc1\x02\x04../x"))
	f.Fuzz(func(t *testing.T, b []byte) {
		if q, _, err := ReadBinary(b); err == nil && q.Validate() != nil {
			t.Errorf("read %+v", q)
		}
	})
}

func TestLeasesKeepTheirIdentity(t *testing.T) {
	short, long := Quota{Limit: 1, Period: time.Second, Algorithm: Leases}, Quota{Limit: 2, Period: time.Hour, Algorithm: Leases}
	if short.Identity() != long.Identity() {
		t.Errorf("%s is not %s", short.Identity(), long.Identity())
	}
}
