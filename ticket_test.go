package weir_test

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
)

const ticketRules = `[{name: t, by: [user], unit: tokens, limit: 1000/1h}, {name: slots, concurrency: 5, lease: 10s},
  {name: tries, by: [user], limit: 5/1h, count_on: 401, ban: {for: 1h, after: 1}}]
ticket_lifetime: 3m`

func TestATicketIsGoodOnce(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		f := begin(ticketRules)
		nodes, ticket := []*fleet{f, f.node(ticketRules)}, f.expect("ok", "user=ann", costing(100), byTicket).Ticket
		equal(t, "a bad result", errors.Is(f.Finish(t.Context(), ticket, weir.Result{Status: 7}), weir.ErrInvalid), true)
		var settled atomic.Int64
		var wg sync.WaitGroup
		for i := range 20 {
			wg.Go(func() {
				if nodes[i%2].Finish(t.Context(), ticket, weir.Result{Status: 200, Costs: []weir.Cost{tokens(130)}}) == nil {
					settled.Add(1)
				}
			})
		}
		wg.Wait()
		equal(t, "settled", settled.Load(), 1)
		equal(t, "again, as an offence", f.Finish(t.Context(), ticket, weir.Result{Status: 401}), weir.ErrUnknownTicket)
		equal(t, "renewed afterwards", f.Renew(t.Context(), ticket), weir.ErrUnknownTicket)
		equal(t, "used", f.used("user=ann"), "130 0 0")
		f.expect("ok", "user=ann")
	})
}

func TestAForgedTicketChangesNothing(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		f := begin(ticketRules)
		ticket := f.expect("ok", "user=ann", costing(100), byTicket).Ticket
		forged := []string{ticket + "A", ticket + ticket, begin(ticketRules).ask("user=ann", costing(100), byTicket).Ticket}
		for i := range ticket {
			forged = append(forged, ticket[:i], ticket[:i]+string(ticket[i]^1)+ticket[i+1:])
		}
		for _, text := range forged {
			equal(t, "Finish of "+text, f.Finish(t.Context(), text, weir.Result{Status: 200, Costs: []weir.Cost{tokens(0)}}), weir.ErrUnknownTicket)
			equal(t, "Renew of "+text, f.Renew(t.Context(), text), weir.ErrUnknownTicket)
		}
		equal(t, "used", f.used("user=ann"), "100 1 1")
		equal(t, "counted", f.Stats().UnknownTickets, uint64(len(forged)))
		equal(t, "the real one", f.Finish(t.Context(), ticket, weir.Result{}), nil)
	})
}

func TestATicketExpiresUnlessItIsRenewed(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		f, free := begin(ticketRules), weir.Result{Status: 200, Costs: []weir.Cost{tokens(0)}}
		left, kept := f.ask("user=ann", costing(100), byTicket).Ticket, f.ask("user=ann", costing(30), byTicket).Ticket
		for range 30 {
			f.advance(6 * time.Second)
			equal(t, "Renew", f.Renew(t.Context(), kept), nil)
		}
		equal(t, "the abandoned one", f.Finish(t.Context(), left, free), weir.ErrUnknownTicket)
		equal(t, "used", f.used("user=ann"), "130 1 2")
		f.advance(10 * time.Second)
		equal(t, "a late Renew", f.Renew(t.Context(), kept), weir.ErrLeaseLost)
		equal(t, "Finish without its slot", f.Finish(t.Context(), kept, free), nil)
		equal(t, "used", f.used("user=ann"), "100 0 1")
	})
}

func TestATicketSettlesOnANodeWithAnotherPolicy(t *testing.T) {
	onBothStores(t, func(t *testing.T, begin func(string) *fleet) {
		f := begin(ticketRules)
		ticket := f.ask("user=ann", costing(100), byTicket).Ticket
		other := f.node(`[{name: unrelated, limit: 1/1s}]`)
		equal(t, "Finish", other.Finish(t.Context(), ticket, weir.Result{Status: 401, Costs: []weir.Cost{tokens(400)}}), nil)
		equal(t, "used", f.used("user=ann"), "400 0 1")
		equal(t, "the ticket of a refusal", f.expect("banned 1h0m0s", "user=ann", byTicket).Ticket, "")
	})
}

// A ticket that no call can carry would let a client with a long key keep its low estimate.
func TestATicketFitsInACall(t *testing.T) {
	f := newRig(t, "attributes: {user: {}}\nrules: "+strings.Replace(ticketRules, "1000/1h", "[9/1s, 99/1m, 999/1h, 9999/1d]", 1))
	req := request("user=" + strings.Repeat("x", weir.MaxAttributeBytes))
	byTicket(&req)
	ticket := f.do(req).Ticket
	if len(ticket) > 2*weir.MaxAttributeBytes {
		t.Errorf("the ticket has %d bytes", len(ticket))
	}
	equal(t, "Finish", f.Finish(t.Context(), ticket, weir.Result{Costs: []weir.Cost{tokens(10)}}), nil)
	equal(t, "the next request", verdict(f.do(req)), "over_limit 1s")
}
