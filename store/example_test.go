package store_test

import (
	"context"
	"fmt"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
)

// A request that one limit refuses spends nothing of the other.
func Example() {
	const refused store.Flags = 1
	each, all := quota.MustParse("1/hour"), quota.MustParse("10/hour")
	ops := []store.Op{
		{Quota: &each, Tally: store.NewTally(&each, "each"), Key: []byte("ann"), Cost: 1, Veto: refused, Unless: refused},
		{Quota: &all, Tally: store.NewTally(&all, "all"), Cost: 1, Veto: refused, Unless: refused},
	}
	s := memory.New(memory.Options{})
	for range 2 {
		s.Do(context.Background(), ops)
		fmt.Println(store.Raised(ops) == 0, all.Remaining(ops[1].State, ops[1].Now))
	}
	// Output:
	// true 9
	// false 9
}
