package memory_test

import (
	"fmt"
	"log"
	"os"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memory"
)

func ExampleNew() {
	s, q := memory.New(memory.Options{}), quota.MustParse("2/hour")
	op := store.Op{Quota: &q, Tally: store.NewTally(&q, "login"), Key: []byte("ann"), Cost: 1}
	for range 3 {
		s.One(&op)
		fmt.Println(op.Fits, q.Remaining(op.State, op.Now))
	}
	// Output:
	// true 1
	// true 0
	// false 0
}

func ExampleOpen() {
	dir, err := os.MkdirTemp("", "weir")
	if err != nil {
		log.Fatal(err)
	}
	q := quota.MustParse("10/day")
	op := store.Op{Quota: &q, Tally: store.NewTally(&q, "export"), Key: []byte("ann"), Cost: 4}
	for range 2 {
		s, err := memory.Open(dir, memory.Options{})
		if err != nil {
			log.Fatal(err)
		}
		s.One(&op)
		fmt.Println(q.Remaining(op.State, op.Now))
		if err := s.Close(); err != nil {
			log.Fatal(err)
		}
	}
	_ = os.RemoveAll(dir)
	// Output:
	// 6
	// 2
}
