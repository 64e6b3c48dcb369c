package policy

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/quota"
)

// Concurrent reports whether the rule counts requests in flight. It then has one
// limit, whose period is the lease.
func (r *Rule) Concurrent() bool {
	return len(r.Limits) > 0 && r.Limits[0].Algorithm == quota.Leases
}

// LimitsRate reports whether the rule charges each request's cost for good, however the request ends.
func (r *Rule) LimitsRate() bool {
	return !r.Concurrent() && len(r.Distinct) == 0 && len(r.CountOn) == 0
}

// Counting says where a rule's tally is kept when the store is shared.
type Counting uint8

const (
	// Exact asks the store about every request.
	Exact Counting = iota
	// Leased takes chunks of a busy key's tally in advance.
	Leased
	// PerNode gives each node a tally of its own.
	PerNode
)

// Statuses is a set of HTTP statuses, as ranges with both ends included.
type Statuses [][2]uint16

// Has reports whether status is in the set.
func (s Statuses) Has(status int) bool {
	return slices.ContainsFunc(s, func(r [2]uint16) bool { return int(r[0]) <= status && status <= int(r[1]) })
}

// String lists the set as a policy file does.
func (s Statuses) String() string {
	parts := make([]string, len(s))
	for i, r := range s {
		if parts[i] = fmt.Sprint(r[0]); r[1] != r[0] {
			parts[i] += fmt.Sprint("-", r[1])
		}
	}
	return strings.Join(parts, ", ")
}

// Dedupe says how long a job keeps its duplicates away. The zero value is no deduplication.
type Dedupe uint8

const (
	// UntilStart lasts while the job waits for a slot.
	UntilStart Dedupe = iota + 1
	// UntilEnd lasts until the job finishes.
	UntilEnd
)

// Ban shuts a key out after repeated offences.
type Ban struct {
	Offence Offence
	// Offences is a fixed window. The offence that reaches its Limit brings the ban.
	Offences quota.Quota
	// Follows, if set, is the period of the limit whose number, as it is for each request, replaces that of Offences.
	Follows time.Duration
	// Term is a fixed window of 1, whose Period is how long a ban lasts.
	Term quota.Quota
	// Everywhere bans the key from all requests, and not only those that the rule matches.
	Everywhere bool
}

// Offence is what counts towards a ban.
type Offence uint8

const (
	// Refusal is a request that the rule refuses.
	Refusal Offence = iota
	// Outcome is a request that ends with a status in the rule's CountOn.
	Outcome
	// Match is any request that a rule with no limit matches.
	Match
)

// Share is a part, Num out of Den and below the whole, of whichever limit is in force.
type Share struct{ Num, Den int64 }

// Of is the share of capacity, rounded down.
func (s *Share) Of(capacity int64) int64 {
	hi, lo := bits.Mul64(uint64(capacity), uint64(s.Num))
	n, _ := bits.Div64(hi, lo, uint64(s.Den))
	return int64(n)
}

// String returns the word for it in a policy file.
func (c Counting) String() string { return choices["counting"][c] }

// String returns the word for it in a policy file, or "" for none.
func (d Dedupe) String() string {
	if d == 0 {
		return ""
	}
	return choices["dedupe"][d-UntilStart]
}
