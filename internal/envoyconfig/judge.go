package envoyconfig

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/envoy/rls"
	"github.com/weir/weir/internal/watch"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// Options are that service's settings.
type Options struct {
	Source
	Hooks
	// Shadow admits every request, and leaves the statuses as they are.
	Shadow bool
	// QuotaMode puts every descriptor in quota mode.
	QuotaMode bool
	// SpareOthers keeps a refused request from counting on the descriptors that had room.
	SpareOthers bool
	// EchoRequest returns the request, and the metadata of the rules it passed, as dynamic metadata.
	EchoRequest bool
	// Headers, if set, are added to responses.
	Headers *Headers
	// Alone takes the domains that no file has too, and limits nothing in them.
	Alone bool
}

// Headers names the response headers.
type Headers struct{ Limit, Remaining, Reset string }

// Judge answers for the domains of a configuration. It is safe for concurrent use.
type Judge struct {
	options Options
	store   store.Store
	log     *slog.Logger
	config  atomic.Pointer[Config]
	opened  watch.Snapshot
	floods  floods
	totals  totals

	// mu orders reloads, and guards what follows.
	mu                      sync.Mutex
	loaded                  time.Time
	reloads, reloadFailures uint64
	reloadError             error
}

// trial is the reusable memory of one request.
type trial struct {
	// hits runs parallel to the request's descriptors.
	hits       []hit
	keys       []byte
	ops, again []store.Op
}

// hit is what one descriptor asks of its rule.
type hit struct {
	// rule is nil if none applies.
	rule *Rule
	key  []byte
	cost int64
	// op is the index of the operation that carries the hit, and ahead the cost
	// that it carries up to and including this hit.
	op     int
	ahead  int64
	refund bool
}

// maxCost is over every limit, and leaves room for a request's costs to be added up.
const maxCost = quota.MaxAmount / rls.MaxDescriptors

var trials = sync.Pool{New: func() any { return new(trial) }}

// Judge implements envoy.Judge.
func (j *Judge) Judge(ctx context.Context, request *rls.Request, response *rls.Response) (bool, error) {
	d := j.Config().domains[request.Domain]
	if d == nil && !j.options.Alone {
		return false, nil
	}
	t := trials.Get().(*trial)
	defer trials.Put(t)
	if err := j.match(t, d, request); err != nil {
		j.totals.invalid.Add(1)
		return true, err
	}
	t.replace()
	j.count(ctx, t)
	j.answer(t, response)
	if j.options.EchoRequest {
		return true, t.echo(request, response)
	}
	return true, nil
}

// match finds each descriptor's rule in d, which may be nil.
func (j *Judge) match(t *trial, d *domain, request *rls.Request) (err error) {
	t.hits, t.keys = t.hits[:0], t.keys[:0]
	for i := range request.Descriptors {
		desc, start := &request.Descriptors[i], len(t.keys)
		h := hit{cost: int64(min(request.Hits(desc), maxCost)), refund: desc.IsNegativeHits}
		switch {
		case d == nil:
		case desc.HasLimit:
			if h.rule, err = j.override(d, desc.Limit); err != nil {
				return err
			}
			for _, e := range desc.Entries {
				t.keys = appendEntry(t.keys, e)
			}
		default:
			h.rule, t.keys = d.root.find(desc.Entries, t.keys)
		}
		h.key = t.keys[start:]
		t.hits = append(t.hits, h)
	}
	return nil
}

// overrideName stands for every limit that a request brings, in metrics and metadata.
const overrideName = "limit_override"

func (j *Judge) override(d *domain, o rls.Override) (*Rule, error) {
	seconds := o.Seconds()
	if seconds == 0 || seconds > int64(quota.MaxPeriod/time.Second) {
		return nil, fmt.Errorf("%w: a descriptor's limit needs a known unit, and a period of at most 10 years", weir.ErrInvalid)
	}
	q, tally := d.aligned(window(o.RequestsPerUnit, seconds), o.Unit), d.tallies[o.Unit]
	if o.UnitMultiplier > 1 {
		tally = d.tally(q)
	}
	r := &Rule{
		Name: overrideName, counters: &j.totals.overrides, show: showUnlisted,
		shown: rls.Limit{RequestsPerUnit: o.RequestsPerUnit, Unit: o.Unit, UnitMultiplier: o.UnitMultiplier},
	}
	r.count(q, tally)
	return r, nil
}

// replace drops the rules that any matched rule replaces, even one that is itself dropped.
func (t *trial) replace() {
	var dropped uint64 // a bit for each hit
	for i := range t.hits {
		if r := t.hits[i].rule; r != nil && len(r.replaces) > 0 {
			for k := range t.hits {
				if other := t.hits[k].rule; other != nil && slices.Contains(r.replaces, other.shown.Name) {
					dropped |= 1 << k
				}
			}
		}
	}
	for i := 0; dropped != 0; i, dropped = i+1, dropped>>1 {
		if dropped&1 != 0 {
			t.hits[i].rule.counters.replaced.Add(1)
			t.hits[i].rule = nil
		}
	}
}

// A uint64 has a bit for each descriptor.
const _ = uint64(1<<rls.MaxDescriptors - 1)
