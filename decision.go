package weir

import (
	"net/http"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/quota"
)

// Decision is the engine's answer to one request. A refusal is a Decision, not an error.
type Decision struct {
	Allowed bool
	Reason  Reason
	// Rule names the rule that refused, or the entry that blocked or exempted.
	Rule string
	// RetryAfter is how long a refused request has to wait, if nobody else
	// spends. It is 0 when waiting will not help.
	RetryAfter time.Duration
	// Degraded says that some verdict does not rest on the true tally.
	Degraded bool
	// Delay is how long an admitted request is to be held, being past a soft limit. See Pause.
	Delay time.Duration
	// Ticket stands for what the request holds, if Request.Finish asked for one.
	Ticket string
	// Lease is how long its slots last unless they are renewed, or 0 if it has none.
	Lease time.Duration
	// Rules has one entry for each limit that judged the request, and each ban on it, in file order.
	Rules []Outcome
	// Skipped are the rules that matched but had nothing to count by.
	Skipped []*policy.Rule

	work workspace
}

// Reason says why a request was admitted or refused.
type Reason uint8

const (
	// WithinLimits admits a request that no enforcing rule refused.
	WithinLimits Reason = iota
	// Exempt admits a request without counting it.
	Exempt
	// Blocked refuses a request that the policy blocks.
	Blocked
	// OverLimit refuses a request until Decision.RetryAfter has passed.
	OverLimit
	// NeverFits refuses a cost that is larger than a whole limit.
	NeverFits
	// MissingKey refuses a request that lacks an attribute which a rule counts by.
	MissingKey
	// StoreError refuses a request that a rule could not count.
	StoreError
	// Banned refuses a key for its past offences.
	Banned
	// Duplicate refuses a job while another with its key waits or runs.
	Duplicate
	// BadCost refuses a request for which a rule's cost expression failed.
	BadCost
	// Overloaded refuses a request that got no seat. Decision.Rule names its level.
	Overloaded

	numReasons
)

// String returns the reason's name in replies, metrics and logs.
func (r Reason) String() string {
	return [numReasons]string{
		"within_limits", "exempt", "blocked", "over_limit", "never_fits", "missing_key", "store_error", "banned", "duplicate", "bad_cost",
		"overloaded",
	}[r]
}

// Outcome is how one limit of one rule judged a request.
type Outcome struct {
	Rule *policy.Rule
	// Mode is Enforce or Shadow, as it was for this request.
	Mode policy.Mode
	// Over is this limit's own verdict; Reason says why it is over.
	Over   bool
	Reason Reason
	// Degraded says that the verdict does not rest on the true tally.
	Degraded bool
	// Warned says that the request fits, but is past the rule's warn.
	Warned bool
	// Quota is the limit in force, after overrides.
	Quota *quota.Quota
	// Unit is what Cost, Used and Remaining count. The last two are as the request left them.
	Unit                  string
	Cost, Used, Remaining int64
	// Reset is when the whole allowance is back. Wait is when this cost fits
	// again: 0 if it does now, quota.Never if it never will. Both run from Now.
	Reset, Wait time.Duration
	Now         quota.Time
	// Delay is how long the rule's soft limit holds the request, or in shadow would.
	Delay time.Duration

	limit   *limit
	key     []byte
	unasked bool
}

// Key writes out the values that the limit counted by, as in "user=ann ip=192.0.2.1".
// Secret values are masked. It is empty for a rule with one tally for everybody.
// A Remote knows it only for a limit that is over.
func (o *Outcome) Key() string {
	if o.limit == nil {
		return string(o.key)
	}
	return o.limit.rule.describeKey(o.key)
}

// Status is the HTTP status that tells a client of the decision.
func (d *Decision) Status() int {
	switch {
	case d.Allowed:
		return http.StatusOK
	case d.Reason == Blocked, d.Reason == Banned:
		return http.StatusForbidden
	case d.Reason == Duplicate:
		return http.StatusConflict
	case d.Reason == Overloaded:
		return d.work.shedStatus
	}
	return http.StatusTooManyRequests
}

// Tightest is the enforcing limit that a client should hear of: the one that
// refused, or else the one with the least left. It is nil if there is none.
func (d *Decision) Tightest() *Outcome {
	var tightest *Outcome
	for i := range d.Rules {
		if o := &d.Rules[i]; o.Mode == policy.Enforce && (tightest == nil || o.Tighter(tightest)) {
			tightest = o
		}
	}
	return tightest
}

// Tighter reports whether o constrains the client more than other does. Of two
// limits that are over, that is a ban, or else a duplicate, or else the longer wait.
func (o *Outcome) Tighter(other *Outcome) bool {
	switch {
	case o.Over != other.Over:
		return o.Over
	case o.Over && o.Reason.rank() != other.Reason.rank():
		return o.Reason.rank() > other.Reason.rank()
	case o.Over:
		return o.Wait > other.Wait
	}
	return o.Remaining < other.Remaining
}

func (r Reason) rank() uint8 { return [numReasons]uint8{Banned: 2, Duplicate: 1}[r] }
