package guard

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// Backend is a shared store that can fail. Its keys lie in parts that can fail
// separately, such as the hash tags of a Cluster.
type Backend interface {
	// Try is store.Store.Do that can fail. It returns within Patience(ctx, its
	// own timeout), and never touches ops afterwards.
	//
	// On an error, each op with Result.Degraded set has no result. The others,
	// which lie in other parts, stand as their Results say. An error that is
	// ErrNotSent says that no write of a Degraded op can have landed.
	Try(ctx context.Context, ops []store.Op) error
	// Parts is the number of parts. It never changes.
	Parts() int
	// Part says where op's key lies, from 0 to Parts()-1.
	Part(op *store.Op) int
	// Ping returns nil once writes to a part work again. It returns by ctx's deadline.
	Ping(ctx context.Context, part int) error
	// Nodes is the number of live nodes last seen, at least 1.
	Nodes() int
	// Secret is the one on which the nodes agree. What it points to does not change.
	Secret() *[32]byte
	// Post puts notices on the board, unless it has later ones of their keys, and reads up to NoticeBatch
	// of those that were put since the cursor, which is 0 at first. It returns when ctx ends at the latest.
	Post(ctx context.Context, notices []Notice, cursor quota.Time) (Reading, error)
}

var (
	// ErrNotSent marks a failure after which no write can have landed.
	ErrNotSent = errors.New("the store did not take the call")
	// ErrBusy says that as many calls wait for the store as may.
	ErrBusy = fmt.Errorf("%w: too many calls are waiting", ErrNotSent)
)

// Patience is how long a call may wait for the store: the timeout, or half of
// what is left of ctx if that is less. The other half is for the caller's reply,
// and for the time that its request took to arrive. It may be zero or negative.
func Patience(ctx context.Context, timeout time.Duration) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(timeout, time.Until(deadline)/2)
	}
	return timeout
}
