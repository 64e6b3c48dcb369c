package weir_test

import (
	"context"
	"fmt"
	"log"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

func Example() {
	p, err := policy.Parse("weir.yaml", []byte(`
attributes:
  user: {}
rules:
  - name: per_user
    by: [user]
    limit: 2/1h
`))
	if err != nil {
		log.Fatal(err)
	}
	engine := weir.New(p, weir.Options{})

	for range 3 {
		d, err := engine.Check(context.Background(), weir.Request{Attributes: weir.Attrs("user", "ann")})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(d.Status(), d.Reason, d.Tightest().Key(), d.Tightest().Remaining)
	}
	// Output:
	// 200 within_limits user=ann 1
	// 200 within_limits user=ann 0
	// 429 over_limit user=ann 0
}
