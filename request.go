package weir

import (
	"errors"
	"net/http"
)

// The limits past which a request is invalid.
const (
	// MaxAttributeBytes bounds one attribute's value, and an action's name.
	MaxAttributeBytes = 64 << 10
	// MaxAttributes bounds a request's attributes, and also its costs.
	MaxAttributes = 256
	// MaxVariants bounds Request.Also.
	MaxVariants = 64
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
	// still charged once. The values describe one request, so an exemption, block,
	// override or replacement that any of them matches holds for all.
	Also [][]Attribute
	// Peek asks for the verdict without spending anything.
	Peek bool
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
}

// HTTPRequest is a request as it reached a server, for the engine to identify.
type HTTPRequest struct {
	Method, Host string
	// URI is the request target as it was sent, with its query.
	URI string
	// Peer is the other end of the socket, with or without a port.
	Peer string
	// ViaProxy says that the peer is a proxy, whether or not the policy lists it,
	// so the last hop of X-Forwarded-For is believed.
	ViaProxy bool
	// Header has canonical keys, as net/http makes them.
	Header http.Header
}
