package storetest_test

import (
	"testing"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
	"github.com/weir/weir/store/storetest"
)

// A store's own test hands the suite a way to open it on the suite's clock.
func ExampleRun() {
	testMyStore := func(t *testing.T) {
		storetest.Run(t, func(_ *testing.T, clock func() quota.Time) store.Store {
			return memory.New(memory.Options{Clock: clock})
		})
	}
	_ = testMyStore // In a test file this is func TestMyStore.
}
