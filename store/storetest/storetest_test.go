package storetest

import (
	"context"
	"sync"
	"testing"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

type modelStore struct {
	sync.Mutex
	model
	clock func() quota.Time
}

func (s *modelStore) Do(_ context.Context, ops []store.Op) {
	s.Lock()
	defer s.Unlock()
	s.do(ops, s.clock())
}

// The timelines vouch for the model that stores are compared with.
func TestModel(t *testing.T) {
	Run(t, func(_ *testing.T, clock func() quota.Time) store.Store {
		return &modelStore{model: model{}, clock: clock}
	})
}
