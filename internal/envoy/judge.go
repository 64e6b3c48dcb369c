package envoy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/envoy/rls"
	"github.com/weir/weir/policy"
)

// policyJudge puts requests of any domain to the engine.
type policyJudge struct {
	engine *weir.Engine
	latest atomic.Pointer[ruleInputs]
}

// trial is the reusable memory of one request to the engine.
type trial struct {
	request  weir.Request
	decision weir.Decision
	// given holds the attributes of each descriptor in turn; ends says where each one's end.
	given []weir.Attribute
	ends  []int
	// units has each descriptor's weir.unit, if any.
	units []string
	marks marks
	// keys has the key of each outcome, if the request repeats an attribute.
	keys []string
}

var trials = sync.Pool{New: func() any { return new(trial) }}

func (j *policyJudge) Judge(ctx context.Context, request *rls.Request, response *rls.Response) (bool, error) {
	t := trials.Get().(*trial)
	defer trials.Put(t)
	inputs := j.inputs()
	if err := t.ask(request, inputs.policy); err != nil {
		return true, err
	}
	if t.marks.ticket != "" {
		return true, j.finish(ctx, t)
	}
	if err := j.engine.Decide(ctx, &t.request, &t.decision); err != nil {
		return true, err
	}
	if t.decision.Ticket != "" && ctx.Err() != nil {
		// Envoy has stopped listening, so the ticket would never come back to free its slots.
		return true, cmp.Or(t.decision.Finish(ctx, weir.Result{}), ctx.Err())
	}
	if outcomes := t.decision.Rules; len(outcomes) > 0 && inputs.of(outcomes[0].Rule) == nil {
		inputs = j.inputs() // the policy has just been reloaded
	}
	t.answer(response, inputs)
	return true, nil
}

// finish settles the call's ticket.
func (j *policyJudge) finish(ctx context.Context, t *trial) error {
	err := j.engine.Finish(ctx, t.marks.ticket, weir.Result{Status: t.marks.httpStatus(), Costs: t.request.Costs})
	if errors.Is(err, weir.ErrUnknownTicket) {
		return fmt.Errorf("%w: %w", weir.ErrInvalid, err)
	}
	return err
}

// ruleInputs names the attributes that each rule of a policy reads.
type ruleInputs struct {
	policy *policy.Policy
	rules  []input
}

type input struct{ by, when []string }

// inputs returns those of the policy in force.
func (j *policyJudge) inputs() *ruleInputs {
	p := j.engine.Policy()
	if latest := j.latest.Load(); latest != nil && latest.policy == p {
		return latest
	}
	names := func(slots []int) (names []string) {
		for _, slot := range slots {
			names = append(names, p.Attributes[slot].Name)
		}
		return names
	}
	inputs := &ruleInputs{policy: p}
	for _, r := range p.Rules {
		inputs.rules = append(inputs.rules, input{names(r.By), names(r.When.Reads())})
	}
	j.latest.Store(inputs)
	return inputs
}

// of returns nil for a rule of another policy.
func (in *ruleInputs) of(r *policy.Rule) *input {
	if r.Number >= len(in.rules) || in.policy.Rules[r.Number] != r {
		return nil
	}
	return &in.rules[r.Number]
}
