package weir

import (
	"bytes"
	"testing"

	"github.com/weir/weir/policy"
)

// FuzzTicketFormat reads what is inside the seal. Whatever can be read must be written and read again unchanged.
func FuzzTicketFormat(f *testing.F) {
	p, err := policy.Parse("weir.yaml", []byte(`attributes: {user: {}}
rules:
  - {name: spend, by: [user], unit: cents, limit: 100/1mo, align: calendar, timezone: Europe/Berlin}
  - {name: slots, concurrency: 5}
  - {name: tries, by: [user], limit: 5/1h, count_on: [401, 5xx], clear_on: 200, ban: 1h}`))
	if err != nil {
		f.Fatal(err)
	}
	e := New(p, Options{})
	d, err := e.Check(f.Context(), Request{Attributes: Attrs("user", "ann"), Finish: FinishByTicket})
	if err != nil {
		f.Fatal(err)
	}
	issued, err := e.sealer.unseal(d.Ticket)
	if err != nil || len(issued.holds) != 4 {
		f.Fatalf("%+v, %v", issued, err)
	}
	whole := issued.append(nil)
	for n := len(whole); n > 0; n -= 13 {
		f.Add(whole[:n])
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		if _, err := e.sealer.unseal(ticketPrefix + ticketText.EncodeToString(b)); err == nil {
			t.Fatal("a ticket with no seal was opened")
		}
		var first, second ticket
		if !first.read(b) {
			return
		}
		written := first.append(nil)
		if !second.read(written) || !bytes.Equal(second.append(nil), written) {
			t.Fatalf("%x is written as %x, which reads otherwise", b, written)
		}
	})
}
