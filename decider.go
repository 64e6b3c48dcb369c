package weir

import "context"

// Decider judges requests: an *Engine in this process, or a *Remote server.
type Decider interface {
	// Decide judges req into d, and charges it if it is admitted. It keeps neither.
	Decide(ctx context.Context, req *Request, d *Decision) error
	// ReportIdentity compares req.Authenticated with whom the policy would have found.
	ReportIdentity(ctx context.Context, req *Request) error
	// Finish settles a ticket, and Renew extends it.
	Finish(ctx context.Context, ticket string, result Result) error
	Renew(ctx context.Context, ticket string) error
}
