package storetest_test

import (
	"context"
	"fmt"
	"strings"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
	"github.com/weir/weir/store/storetest"
)

// careless carries out a call's operations one by one.
type careless struct{ *memory.Store }

func (s careless) Do(_ context.Context, ops []store.Op) {
	for i := range ops {
		s.One(&ops[i])
	}
}

// The suite names the promise that a store breaks. A store's own test calls Run instead.
func ExampleCheck() {
	err := storetest.Check(context.Background(), func(clock func() quota.Time) store.Store {
		return careless{memory.New(memory.Options{Clock: clock})}
	})
	promise, _, _ := strings.Cut(fmt.Sprint(err), ":")
	fmt.Println(promise)
	// Output: all or none
}
