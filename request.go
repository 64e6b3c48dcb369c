package weir

import (
	"errors"
	"net/http"
	"time"
)

// The limits past which a request is invalid.
const (
	// MaxAttributeBytes bounds one attribute's value, and an action's name.
	MaxAttributeBytes = 64 << 10
	// MaxAttributes bounds a request's attributes, and also its costs.
	MaxAttributes = 256
	// MaxVariants bounds Request.Also.
	MaxVariants = 64
	// MaxWait bounds Request.Wait.
	MaxWait = 24 * time.Hour
)

// ErrInvalid is wrapped by the error for a request that cannot be judged. Such
// a request changes no tally.
var ErrInvalid = errors.New("invalid request")

// Request is what every door asks the engine about.
type Request struct {
	// Action names a place in the application's code. A request with an action is
	// judged only by the rules that list it; one without, by those that list none.
	Action string
	// Attributes are believed as given, and win over anything read from HTTP. An
	// empty value is an absent one. Names that the policy does not declare are ignored.
	Attributes []Attribute
	// Authenticated is whom the application's own authenticator found, with an
	// empty value for nobody. It wins over all else, and where the policy would have
	// seen somebody else, that is counted and logged.
	Authenticated []Attribute
	// Costs default to 1 request and 0 of any other unit.
	Costs []Cost
	// HTTP, if set, is where the built-in attributes and those with a source are read from.
	HTTP *HTTPRequest
	// Also holds further values for attributes that the request has more than
	// once. Each element is laid over Attributes and judged as well; a tally is
	// still charged once. No value lends its favour to another: any of them blocks the
	// request, and an exemption or higher limit has to hold for all.
	Also [][]Attribute
	// Peek asks for the verdict without spending anything.
	Peek bool

	// Finish says how the engine will hear of the request's end.
	Finish Finish
	// Wait is how long the request may stand in line for a slot of a concurrency
	// rule, up to MaxWait. The end of the context ends the wait too.
	Wait time.Duration
	// Holder names a job, so that it is not taken for a duplicate of itself; or,
	// with FinishBySettle, the request whose slots a later call releases.
	Holder string
	// Settle makes this the end of an earlier request, and not a new one. Its Costs
	// are charged even past the limits, no other unit is, and Holder's slots are released.
	Settle bool
	// Limits take the place of the limit of a rule with caller_limit that counts their unit.
	Limits []Limit
}

// Finish is a way for the engine to hear that a request has ended.
type Finish uint8

const (
	// FinishHere is a call of Decision.Finish.
	FinishHere Finish = iota
	// FinishByTicket also fills in Decision.Ticket, which any node can settle.
	FinishByTicket
	// FinishBySettle is a second request, with Settle set. It brings no status.
	FinishBySettle
	// FinishNever takes no slot and counts no outcome. Such rules still refuse a key
	// that is at its limit, and the request is reported as unfinished.
	FinishNever
)

// Limit is a limit that the caller names.
type Limit struct {
	// Unit is "requests" if empty.
	Unit   string
	Amount int64
	// Period, if it is not the rule's, has a tally of its own.
	Period time.Duration
	// By, if set, keeps the limit to the rules that count by none but these attributes.
	By []string
}

// Result is how a request ended.
type Result struct {
	// Status is its HTTP status. With 0, unknown, an attempt stays counted.
	Status int
	// Costs are what it really cost. A unit that is left out keeps its estimate.
	Costs []Cost
	// Aborted says that the client left before the answer, or the handler crashed.
	// Status can then be an offence, but refunds no attempt and clears no key.
	Aborted bool
}

// Attribute is one named value of a request.
type Attribute struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Attrs pairs names with values: Attrs("user", "ann", "plan", "free"). It
// panics if the last name has no value.
func Attrs(pairs ...string) []Attribute {
	attributes := make([]Attribute, (len(pairs)+1)/2)
	for i := range attributes {
		attributes[i] = Attribute{pairs[2*i], pairs[2*i+1]}
	}
	return attributes
}

// Cost is what a request spends of one unit.
type Cost struct {
	// Unit is "requests" if empty.
	Unit string
	// Amount is from 0 to quota.MaxAmount.
	Amount int64
	// Refund gives Amount back to the current window of the rules that allow refunds.
	Refund bool
}

// HTTPRequest is a request as it reached a server, for the engine to identify.
type HTTPRequest struct {
	Method, Host string
	// URI is the request target as it was sent, with its query.
	URI string
	// Peer is the other end of the socket, with or without a port. Text that is
	// neither an address nor a Unix socket, such as "@", makes the request invalid.
	Peer string
	// ViaProxy says that the peer is a proxy, whether or not the policy lists it,
	// so the last hop of X-Forwarded-For is believed.
	ViaProxy bool
	// Header has canonical keys, as net/http makes them.
	Header http.Header
}
