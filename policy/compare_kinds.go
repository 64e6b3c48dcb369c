package policy

import (
	"fmt"
	"slices"

	"github.com/weir/weir/quota"
)

// compareKinds adds the changes that restart a tally although its limits stay, and returns those that keep it.
func (l *changeList) compareKinds(old, now version, counted bool) (kept []string) {
	if was, is := old.names(old.Distinct), now.names(now.Distinct); (len(old.Distinct) > 0) != (len(now.Distinct) > 0) {
		l.add(Restarted, counted, "distinct changes from %s to %s, which restarts the tally", was, is)
	} else if was != is {
		kept = append(kept, fmt.Sprintf("distinct changes from %s to %s, whose values add to those already counted", was, is))
	}
	if (old.Counting == PerNode) != (now.Counting == PerNode) {
		l.add(Restarted, counted, "counting changes from %s to %s, which restarts the tally", old.Counting, now.Counting)
	} else if old.Counting != now.Counting {
		kept = append(kept, fmt.Sprintf("counting changes from %s to %s", old.Counting, now.Counting))
	}
	if old.Concurrent() && now.Concurrent() && old.Limits[0].Period != now.Limits[0].Period {
		kept = append(kept, fmt.Sprintf("the lease changes from %s to %s", periodOf(old.Limits[0]), periodOf(now.Limits[0])))
	}
	sameShare := func(a, b *Share) bool { return a == b || a != nil && b != nil && *a == *b }
	for _, setting := range []struct {
		key  string
		same bool
	}{
		{"limit_from", fmt.Sprint(old.LimitFrom) == fmt.Sprint(now.LimitFrom)},
		{"cost", old.Cost.String() == now.Cost.String()},
		{"settle", old.Settles == now.Settles},
		{"count_on", slices.Equal(old.CountOn, now.CountOn)},
		{"clear_on", slices.Equal(old.ClearOn, now.ClearOn)},
		{"dedupe", old.Dedupe == now.Dedupe},
		{"warn", sameShare(old.Warn, now.Warn)},
		{"soft", sameShare(old.Soft, now.Soft) && old.MaxDelay == now.MaxDelay},
		{"caller_limit", old.CallerLimit == now.CallerLimit},
		{"refunds", old.Refunds == now.Refunds},
	} {
		if !setting.same {
			kept = append(kept, setting.key+" changes")
		}
	}
	return kept
}

// compareHoldings adds what becomes of slots and bans. Rekeyed says that the rule's keys are no longer the same.
func (l *changeList) compareHoldings(old, now *Rule, rekeyed bool) (kept []string) {
	live := old.Mode != Off
	if rekeyed && old.Concurrent() && now.Concurrent() {
		l.add(Restarted, live, "the slots that are held now no longer count, so more may run at once until their holders finish")
	}
	switch was, is := old.Ban, now.Ban; {
	case was == nil && is == nil:
	case was == nil:
		l.add(Added, false, "the ban is new, and offences count from nothing")
	case is == nil:
		l.add(Removed, live, "the ban is gone, which lifts the bans in force")
	case rekeyed:
		l.add(Restarted, live, "the bans in force are lifted, and offences count from nothing")
	default:
		if was.Term.Period != is.Term.Period {
			kept = append(kept, fmt.Sprintf("a new ban lasts %s in place of %s", periodOf(is.Term), periodOf(was.Term)))
		}
		if was.Offences.Identity() != is.Offences.Identity() {
			l.add(Restarted, live, "the window of offences changes from %s to %s, so they count from nothing", describeWindow(was.Offences), describeWindow(is.Offences))
		} else if was.Offences.Limit != is.Offences.Limit {
			kept = append(kept, fmt.Sprintf("the ban comes after %d offences in place of %d", is.Offences.Limit, was.Offences.Limit))
		}
		if was.Everywhere != is.Everywhere {
			kept = append(kept, "the ban's scope changes")
		}
	}
	return kept
}

func describeWindow(q quota.Quota) string {
	switch q.Align {
	case quota.FirstHit:
		return periodOf(q)
	case quota.Clock:
		return periodOf(q) + " by the clock"
	}
	return fmt.Sprintf("%s in %s", periodOf(q), q.Zone)
}
