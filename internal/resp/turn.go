package resp

import (
	"context"
	"sync"

	"github.com/weir/weir/store"
)

// Remote is a store that is a round trip away, so that the commands of a pipeline
// gain by going to it together. The engine must count in it too.
type Remote struct{ store.Keeper }

// Do first lets the earlier checks of a pipeline finish with the keys that ops name.
func (r Remote) Do(ctx context.Context, ops []store.Op) {
	if t, ok := ctx.Value(turnKey{}).(*turn); ok {
		t.take(ops)
	}
	r.Keeper.Do(ctx, ops)
}

// turn is the context of a check that is judged side by side with others of its
// pipeline. Checks that share no key get the same verdicts in any order, and the
// rest wait for each other. A decision's first call to the store names all its keys.
type turn struct {
	context.Context
	check *check
	// latest has the last turn to name each key. A turn may use it once the one before is placed.
	latest       map[tallyKey]*turn
	before       *turn
	taken        bool
	placed, over sync.WaitGroup
}

type (
	turnKey  struct{}
	tallyKey struct {
		tally store.Tally
		key   string
	}
)

func (t *turn) Value(key any) any {
	if key == (turnKey{}) {
		return t
	}
	return t.Context.Value(key)
}

func (t *turn) take(ops []store.Op) {
	if t.taken {
		return
	}
	if t.taken = true; t.before != nil {
		t.before.placed.Wait()
	}
	var ahead []*turn
	for i := range ops {
		if ops[i].Kind.OnMarker() { // A ticket's marker is its own.
			continue
		}
		key := tallyKey{ops[i].Tally, string(ops[i].Key)}
		if other := t.latest[key]; other != nil && other != t {
			ahead = append(ahead, other)
		}
		t.latest[key] = t
	}
	t.placed.Done()
	for _, other := range ahead {
		other.over.Wait()
	}
}

// inTurns judges checks as if one by one.
func (s *Server) inTurns(checks []*check) {
	turns, latest := make([]turn, len(checks)), make(map[tallyKey]*turn, len(checks))
	for i, c := range checks {
		t := &turns[i]
		if t.Context, t.check, t.latest = s.ctx, c, latest; i > 0 {
			t.before = &turns[i-1]
		}
		t.placed.Add(1)
		t.over.Add(1)
		select {
		case s.turns <- t:
		default:
			go s.work(t)
		}
	}
	for i := range turns {
		turns[i].over.Wait()
	}
}

// maxWorkers bounds the goroutines that stay on for further turns. A new one has to
// grow its stack, which takes as long as a decision.
const maxWorkers = 1024

func (s *Server) work(t *turn) {
	stays := s.workers.Add(1) <= maxWorkers
	defer s.workers.Add(-1)
	for {
		s.judge(t, t.check)
		t.take(nil) // It may have had no need of the store.
		if t.over.Done(); !stays {
			return
		}
		select {
		case t = <-s.turns:
		case <-s.closing.Done():
			return
		}
	}
}
