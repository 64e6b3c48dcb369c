// Package policy turns a policy, written as YAML or built in Go, into checked,
// compiled and indexed rules. Load, Parse and Compile make a Policy; package
// weir enforces it.
package policy

import (
	"crypto/sha256"
	"net/url"
	"time"

	"github.com/weir/weir/internal/cidr"
	"github.com/weir/weir/internal/cond"
	"github.com/weir/weir/internal/credential"
	"github.com/weir/weir/quota"
)

// Policy is a compiled policy. It is read-only, and safe for concurrent use.
type Policy struct {
	// Version is a short digest of the policy's content, the same on every node.
	Version string
	// Files are the YAML files that the policy was read from, and Linked those that they name.
	Files, Linked []string
	Warnings      Problems

	TrustedProxies *cidr.Set
	// IPv6Prefix is the number of leading bits that key an IPv6 address.
	IPv6Prefix int
	// CaseSensitivePaths says that no router behind the policy ignores letter case.
	CaseSensitivePaths bool
	Headers            HeaderStyle
	// TicketLifetime is how long a ticket that is not renewed can be settled.
	TicketLifetime time.Duration

	// Issuers are tried in order. Claims are those that some attribute reads.
	Issuers []*Issuer
	Claims  []string

	// Attributes is indexed by slot: the built-in ones, then the declared ones.
	Attributes []*Attribute
	// Slots gives each attribute's slot by its name.
	Slots map[string]int
	// Units are those that some rule counts. The first is always Requests.
	Units []string
	Env   *cond.Env

	Exempt, Block Filters
	// Rules are in file order, those that are off included.
	Rules []*Rule
	// Actions holds the rules that are not off, under each action that they
	// list, or under "" if they list none.
	Actions map[string]*RuleSet
	// Seats is nil if the policy has none.
	Seats *Seats
	// Resources are in file order.
	Resources []*Resource

	resourceNames map[string]*Resource
	// parts, and the texts of the Linked files, are what With starts from.
	parts []part
	texts map[string]string
}

// The slots of the built-in attributes.
const (
	SlotMethod = iota
	SlotHost
	SlotPath
	SlotIP
	SlotDomain
)

// Requests is the default unit.
const Requests = "requests"

// HeaderStyle is a set of conventions for telling a client its allowance.
type HeaderStyle uint8

const (
	// IETF is RateLimit and RateLimit-Policy.
	IETF HeaderStyle = 1 << iota
	// GitLab is RateLimit-Limit, -Observed, -Remaining, -Reset and -ResetTime.
	GitLab
	// XRateLimit is X-RateLimit-Limit, -Remaining and -Reset.
	XRateLimit
)

// Attribute is a named string that describes a request.
type Attribute struct {
	Name string
	// Sources are tried in order when the caller gives no value.
	Sources []Source
	// Secret values are never shown or logged.
	Secret bool
	// Trim and Lower apply to every value, whoever gives it.
	Trim, Lower bool
	// OneOf, unless it is nil, holds the only values that count, under each of their spellings.
	OneOf map[string]string
	// Used says that some condition, key or table of the policy reads it.
	Used bool

	builtIn func(string) string
}

// Source is a place in an HTTP request. One of its names is set.
type Source struct {
	// Header is in canonical form, as a key of http.Header.
	Header, Query, Cookie string
	// JWT is one of the policy's Claims, and Claim its place among them.
	JWT   string
	Claim int
}

// Issuer is a signer of tokens.
type Issuer struct {
	Name      string
	Audiences []string
	Sources   []Source
	// Its keys are at URL, if that is set.
	Keys []credential.Key
	URL  *url.URL
}

// Filter is an entry of exempt or block.
type Filter struct {
	Name     string
	Position Position
	When     *cond.Expr
	// Header, if set, must carry a value whose digest is among Secrets.
	Header  string
	Secrets [][sha256.Size]byte
	// Until, unless it is zero, is when the entry stops applying.
	Until time.Time
}

// Filters is a list of filters, and the index of their conditions.
type Filters struct {
	List  []*Filter
	Index *cond.Index
}

// RuleSet is a list of rules in file order, and the index of their conditions.
type RuleSet struct {
	List  []*Rule
	Index *cond.Index
}

// Rule is a limit, whom it applies to, and what it counts by.
type Rule struct {
	// Name is shown; ID, which defaults to it, identifies the tally. Both are
	// printable ASCII with no space, quote or backslash, so they need no escaping.
	Name, ID string
	Position Position
	// Number is the rule's place in Policy.Rules.
	Number  int
	Actions []string
	When    *cond.Expr // nil matches everything
	// By holds the slots of the attributes that key the tally.
	By        []int
	IfMissing IfMissing
	// Unit is an index into Policy.Units.
	Unit int
	// Limits has one quota for each period that the rule or its overrides count.
	// A Limit of quota.Unlimited, with the other fields filled in, counts nothing.
	Limits    []quota.Quota
	Overrides []Override
	// Replaces are the rules that give way where this one is enforcing.
	Replaces []*Rule

	Mode Mode
	// A rule in Shadow is enforced where EnforceWhen is set and holds, and for
	// EnforcePercent (0 to 100) of its keys.
	EnforceWhen    *cond.Expr
	EnforcePercent float64

	CountRefused bool
	OnStoreError OnStoreError
	Counting     Counting

	// Cost, if set, is a whole number: the cost of a request that names none in the rule's unit.
	Cost *cond.Expr
	// Settles says that the cost is an estimate, which the end of the request corrects.
	Settles bool
	// CountOn, unless it is empty, holds the statuses with which a request stays
	// counted. Those in ClearOn clear its key.
	CountOn, ClearOn Statuses
	// Distinct, unless it is empty, holds the slots whose different values are counted in place of requests.
	Distinct []int
	// Dedupe makes a rule whose one slot turns duplicates away.
	Dedupe Dedupe
	Ban    *Ban

	// Past Warn a request is reported, and past Soft it is held for MaxDelay at most.
	Warn, Soft *Share
	MaxDelay   time.Duration

	// LimitFrom is empty, or runs parallel to Limits, with nil for a limit that is fixed.
	LimitFrom []*LimitSource
	// CallerLimit and Refunds let a caller name the limit, and give units back.
	CallerLimit, Refunds bool
}

// Override gives some requests other numbers on the same tallies.
type Override struct {
	When *cond.Expr
	// Limits runs parallel to the rule's.
	Limits []quota.Quota
	// Until, unless it is zero, is when the override stops applying.
	Until time.Time
}

// Mode says what a rule does when it is over its limit.
type Mode uint8

const (
	// Enforce refuses.
	Enforce Mode = iota
	// Shadow counts and reports, and refuses nothing.
	Shadow
	// Off does not even count.
	Off
)

// String returns the mode's name in a policy file.
func (m Mode) String() string { return [...]string{"enforce", "shadow", "off"}[m] }

// IfMissing says what a rule does when an attribute of its key is empty.
type IfMissing uint8

const (
	// UseIP counts by the address instead, and skips the rule if there is none.
	UseIP IfMissing = iota
	// Skip leaves the request to the other rules.
	Skip
	// Refuse treats the request as over the limit.
	Refuse
)

// OnStoreError says how a rule judges while its tally cannot be reached. The
// zero value counts on this node alone.
type OnStoreError struct {
	// Blind stops counting, and refuses DenyPercent (0 to 100) of requests.
	Blind       bool
	DenyPercent int
}
