package resp

import (
	"strings"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testbed"
)

func TestTickets(t *testing.T) {
	r := newRig(t, false, Options{})
	var err error
	if r.Engine, err = weir.Open(testbed.Policy(t, `
rules:
  - {name: slot, concurrency: 1}
  - {name: tokens, unit: tokens, limit: 100/1h}
  - {name: paced, action: paced, limit: 1/1s, burst: 9, soft: 1}
`), weir.Options{Store: r.Store}); err != nil {
		t.Fatal(err)
	}
	c := r.connect(t)
	reply := strings.Fields(c.pipeline("WEIR.CHECK", "WEIR.CHECK WITHTICKET SPEND tokens 10")[1])
	if len(reply) != 9 || reply[0] != "0" || reply[7] != "30000" {
		t.Fatalf("after a check that takes no slot, got %q", reply)
	}
	ticket := reply[6]
	c.want(
		"WEIR.CHECK", "1 1 0 1 30 slot",
		"WEIR.RENEW "+ticket, "OK",
		"WEIR.FINISH "+ticket+" STATUS ok", "-ERR the status*",
		"WEIR.FINISH "+ticket+" SPEND tokens", "-ERR cannot read*",
		"WEIR.FINISH "+ticket+" STATUS 200 ABORTED SPEND tokens 100", "OK",
		"WEIR.FINISH "+ticket+" SPEND tokens 0", "-NOTICKET*",
		"WEIR.CHECK", "1 100 0 3600 3600 tokens",
		"WEIR.CHECK ACTION paced COST 3 WITHTICKET", "0 9 6 -1 3 paced  0 2000",
	)
}
