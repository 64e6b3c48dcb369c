package rlqs

import (
	"time"

	"github.com/weir/weir/quota"
)

// arrears is the requests that an Envoy has admitted, and the tallies have yet to count.
// They are charged at about the pace at which they came: a report's worth at once
// would shut the other doors out of a short limit, and then leave them all of it.
type arrears struct {
	requests float64
	// They are spread from one time until the other.
	from, until time.Time
	// Less than a lump is not worth a call of its own. More than most was admitted with no
	// assignment in force, which is not for the client to repay.
	lump, most float64
}

func (a *arrears) unbound() { a.lump, a.most = quota.MaxAmount, quota.MaxAmount }

// bound suits the arrears to one more limit, whose reports can be so late.
func (a *arrears) bound(st *stake, late time.Duration) {
	a.lump, a.most = min(a.lump, max(st.burst/10, 1)), min(a.most, st.burst+2*st.limit*late.Minutes())
}

func (a *arrears) add(u *usage, at time.Time, interval time.Duration) {
	if u.NumRequestsAllowed == 0 {
		return
	}
	if a.requests < 1 {
		a.from = at
	}
	a.requests, a.until = a.requests+float64(u.NumRequestsAllowed), at.Add(interval)
}

// take returns the requests that are due by now, which the caller must charge.
func (a *arrears) take(now time.Time) int64 {
	a.requests = min(a.requests, a.most)
	due := a.requests
	if now.Before(a.until) && due > a.lump {
		if due *= float64(now.Sub(a.from)) / float64(a.until.Sub(a.from)); due < a.lump {
			return 0
		}
	}
	n := int64(due)
	if n > 0 {
		a.requests, a.from = a.requests-float64(n), now
	}
	return n
}
