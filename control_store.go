package weir

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/weir/weir/store"
)

const (
	// MaxControlLife bounds how long a control lasts. What should stay belongs in the policy.
	MaxControlLife = 31 * 24 * time.Hour
	maxControls    = 1000

	controlsTable     = "controls/1"
	readControlsEvery = 500 * time.Millisecond
)

var errNoRecords = errors.New("the store keeps no records, so it takes no controls")

// Controls lists the controls in force on this node, oldest first.
func (e *Engine) Controls() []Control { return slices.Clone(e.plan.Load().controls) }

// AddControl puts c in force: here at once, and within a second on the engines that Watch the
// same store. It needs a Reason, and Expires. An error that wraps ErrInvalid is c's fault.
func (e *Engine) AddControl(ctx context.Context, c Control) (Control, error) {
	records, ok := e.store.(store.Records)
	if !ok {
		return c, errNoRecords
	}
	p := e.plan.Load()
	c.ID, c.Created, c.Problem = strings.ToLower(rand.Text()[:8]), time.UnixMicro(e.arrive()).UTC(), ""
	if err := p.vet(&c); err != nil {
		return c, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	value, err := json.Marshal(c)
	if err = cmp.Or(err, store.CheckRecord(controlsTable, c.ID, value, c.Expires.Sub(c.Created))); err != nil {
		return c, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	if err := records.Put(ctx, controlsTable, c.ID, value, c.Expires.Sub(c.Created)); err != nil {
		return c, err
	}
	e.readControls(ctx)
	return c, nil
}

// vet checks c against the policy in force, and takes the secrets out of its key.
func (p *plan) vet(c *Control) error {
	switch life := c.Expires.Sub(c.Created); {
	case strings.TrimSpace(c.Reason) == "":
		return errors.New("a control needs a reason")
	case life <= 0 || life > MaxControlLife:
		return fmt.Errorf("a control must expire within the next %d days", MaxControlLife/(24*time.Hour))
	case len(p.controls) >= maxControls:
		return fmt.Errorf("there are %d controls, which is the most; move some into the policy", maxControls)
	case c.Kind != KeyLimit && (len(c.Key) > 0 || c.Limit != ""), c.Kind != Emergency && c.Entries != "", c.Kind == Emergency && c.Rule != "":
		return errors.New("a shadow takes a rule; a key_limit a rule, key and limit; an emergency only entries")
	case c.Kind == KeyLimit:
		d, err := p.matchKey(c.Rule, c.Key)
		if err != nil {
			return err
		}
		m := &d.work.matches[0]
		digest := sha256.Sum256(m.key)
		c.Digest, c.Key = hex.EncodeToString(digest[:]), d.keyAttributes(m)
	}
	tried := newPlan(p.base, append(slices.Clip(p.controls), *c), p).controls
	if problem := tried[len(tried)-1].Problem; problem != "" {
		return errors.New(problem)
	}
	return nil
}

// RemoveControl ends a control before it expires.
func (e *Engine) RemoveControl(ctx context.Context, id string) error {
	records, ok := e.store.(store.Records)
	if !ok {
		return errNoRecords
	}
	if e.readControls(ctx); !slices.ContainsFunc(e.Controls(), func(c Control) bool { return c.ID == id }) {
		return fmt.Errorf("%w: there is no control %.64q", ErrInvalid, id)
	}
	err := records.Delete(ctx, controlsTable, id)
	e.readControls(ctx)
	return err
}

func (e *Engine) followControls(ctx context.Context) {
	for ticks := time.Tick(readControlsEvery); ; {
		select {
		case <-ticks:
			e.readControls(ctx)
		case <-ctx.Done():
			return
		}
	}
}

// readControls takes over the store's controls. While the store is away, those in force run to their end.
func (e *Engine) readControls(ctx context.Context) {
	records, ok := e.store.(store.Records)
	if !ok || e.plan.Load().space == candidateSpace {
		return
	}
	e.reading.Lock()
	defer e.reading.Unlock()
	controls := e.Controls()
	if found, version, err := records.List(ctx, controlsTable, e.controlsSeen); err == nil && version != e.controlsSeen {
		controls, e.controlsSeen = decodeControls(found), version
	}
	now := e.now()
	controls = slices.DeleteFunc(controls, func(c Control) bool { return c.Expires.UnixMicro() <= now })
	known := e.plan.Load().controls
	ended, begun := lacking(known, controls), lacking(controls, known)
	if len(ended)+len(begun) == 0 {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	old := e.plan.Load()
	e.enact(newPlan(old.base, controls, old))
	for _, c := range ended {
		e.log.Info("a control has ended", "id", c.ID, "kind", c.Kind, "rule", c.Rule)
	}
	for _, c := range lacking(e.Controls(), old.controls) {
		e.log.Warn("a control is in force", "id", c.ID, "kind", c.Kind, "rule", c.Rule, "key", c.Key, "limit", c.Limit,
			"entries", c.Entries, "reason", c.Reason, "expires", c.Expires, "problem", c.Problem)
	}
}

func decodeControls(records []store.Record) (controls []Control) {
	for _, r := range records {
		var c Control
		if json.Unmarshal(r.Value, &c) == nil {
			controls = append(controls, c)
		}
	}
	slices.SortStableFunc(controls, func(a, b Control) int { return a.Created.Compare(b.Created) })
	return controls
}

// lacking returns those of some that others lacks.
func lacking(some, others []Control) []Control {
	has := map[string]bool{}
	for _, c := range others {
		has[c.ID] = true
	}
	return slices.DeleteFunc(slices.Clone(some), func(c Control) bool { return has[c.ID] })
}
