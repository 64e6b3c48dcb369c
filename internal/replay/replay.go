// Package replay runs the engine over access logs on a virtual clock, and
// reports whom a policy would have refused.
package replay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/accesslog"
	"github.com/weir/weir/internal/compare"
	"github.com/weir/weir/internal/virtual"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

// Late requests are judged all at one instant, so past this many, and this share of a log, a report would mislead.
const (
	fewLate      = 100
	maxLateShare = 0.05
)

// Options says what to replay logs against.
type Options struct {
	Policy *policy.Policy
	// Against, if set, is an old policy to compare with.
	Against *policy.Policy
	Compare compare.Options
	// Log says how to read the logs. Run fills in its Policies.
	Log accesslog.Options
	// Decisions, if set, gets each request's decision as a line of JSON, in input order.
	Decisions io.Writer
	// Top is how many keys or paths a list shows.
	Top int
	// MaxMemory caps each policy's tallies. Zero is the store's default.
	MaxMemory int64
}

// run is a replay under way.
type run struct {
	Options
	engine, old *virtual.Engine
	comparison  *compare.Comparison
	tally       *tally
	// unmet runs parallel to Log.Policies.
	unmet     []*needs
	decisions *decisionWriter

	now     quota.Time
	request weir.Request
	http    weir.HTTPRequest
	end     virtual.End
}

// Run replays logs, merged by time.
func Run(ctx context.Context, inputs []accesslog.Input, o Options) (*Report, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	r, err := newRun(o)
	if err != nil {
		return nil, err
	}
	reader, err := accesslog.Open(ctx, inputs, r.Log)
	if err != nil {
		return nil, err
	}
	r.decisions = newDecisionWriter(o.Decisions, len(inputs))
	defer r.decisions.discard()
	for {
		record, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if err := r.judge(ctx, record, reader.Files[record.File]); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(r.decisions.finish(), ctx.Err(), r.checkFiles(reader.Files)); err != nil {
		return nil, err
	}
	r.engine.Drain(ctx)
	return r.report(reader.Files), nil
}

func newRun(o Options) (r *run, err error) {
	r = &run{Options: o, engine: virtual.New(o.Policy, o.MaxMemory), tally: newTally(o.Policy, o.Top)}
	r.http.Header, r.Log.Policies = http.Header{}, []*policy.Policy{o.Policy}
	if o.Against != nil {
		r.old, r.Log.Policies = virtual.New(o.Against, o.MaxMemory), append(r.Log.Policies, o.Against)
		r.comparison, err = compare.New(o.Against, o.Policy, o.Compare)
	}
	for _, p := range r.Log.Policies {
		r.unmet = append(r.unmet, newNeeds(p))
	}
	return r, err
}

func (r *run) judge(ctx context.Context, record *accesslog.Record, file *accesslog.File) error {
	r.now = max(r.now, record.Time)
	end := r.translate(record)
	d, err := r.engine.Decide(ctx, r.now, &r.request, end)
	if err != nil {
		file.Requests--
		file.Skipped.Add(record.Line, err.Error())
		return r.decisions.write(record, nil)
	}
	r.tally.add(r.now, d, &r.end)
	r.unmet[0].see(record, d)
	if r.old != nil {
		// A request that the old policy alone cannot judge is left out of the comparison.
		if old, err := r.old.Decide(ctx, r.now, &r.request, end); err == nil {
			r.comparison.Add(old, d)
			r.unmet[1].see(record, old)
		}
	}
	return r.decisions.write(record, d)
}

// translate fills in the request, and returns its end if the log tells anything of it.
func (r *run) translate(record *accesslog.Record) *virtual.End {
	h := &r.http
	h.Method, h.Host, h.URI, h.Peer, h.ViaProxy = record.Method, record.Host, record.URI, record.Peer, record.ViaProxy
	if len(h.Header) > 0 {
		for name, values := range h.Header {
			h.Header[name] = values[:0]
		}
	}
	for _, header := range record.Headers {
		h.Header[header.Name] = append(h.Header[header.Name], header.Value)
	}
	r.request = weir.Request{Action: record.Action, Attributes: record.Attributes, Costs: record.Costs, HTTP: h}
	if r.end.Status, r.end.Takes = int(record.Status), record.Duration; record.Status == 0 && record.Duration == 0 {
		return nil
	}
	return &r.end
}

// checkFiles refuses to report on a log that was not understood.
func (r *run) checkFiles(files []*accesslog.File) error {
	for _, f := range files {
		switch late := f.Late.Count; {
		case f.Requests == 0 && f.Skipped.Count > 0 && (f.Format == "" || r.tally.requests == 0):
			first := f.Skipped.First[0]
			return fmt.Errorf("%s: no line can be read as a request (line %d: %s); describe the format with --input, --nginx-format or --field",
				f.Name, first.Line, first.Why)
		case late >= fewLate && float64(late) > maxLateShare*float64(f.Requests):
			return fmt.Errorf("%s: %d of %d requests, from line %d on, are further out of order than can be put right; "+
				"give joined logs as separate files, sort the log, or pass --reorder %s",
				f.Name, late, f.Requests, f.Late.First[0].Line, f.Disorder.Truncate(time.Minute)+time.Minute)
		}
	}
	if r.tally.requests == 0 {
		return errors.New("the logs hold no request")
	}
	return nil
}
