package resp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/tidwall/redcon"

	"github.com/weir/weir"
)

const checkUsage = "write WEIR.CHECK [ACTION name] [COST n] [SPEND unit n] [PEEK] [WITHTICKET] [HOLDER name] [ATTRS] [name value ...]"

// maxChecks bounds the checks of a pipeline that are under way at once.
const maxChecks = 64

// check is one WEIR.CHECK, in memory that the next reuses.
type check struct {
	request  weir.Request
	decision weir.Decision
	err      error
}

var checks = sync.Pool{New: func() any { return new(check) }}

// check puts a WEIR.CHECK in line. Its reply is written by flush.
func (c *session) check(args [][]byte) {
	c.flushThrottles()
	next := checks.Get().(*check)
	if err := parseCheck(args, &next.request); err != nil {
		c.fail("ERR " + err.Error())
		return
	}
	if c.checks = append(c.checks, next); !c.server.remote || len(c.checks) == maxChecks {
		c.flushChecks()
	}
}

func (c *session) flushChecks() {
	switch s := c.server; len(c.checks) {
	case 0:
		return
	case 1:
		s.judge(s.ctx, c.checks[0])
	default:
		s.inTurns(c.checks)
	}
	for _, judged := range c.checks {
		c.out = judged.appendReply(c.out)
		checks.Put(judged)
	}
	clear(c.checks)
	c.checks = c.checks[:0]
}

func (s *Server) judge(ctx context.Context, c *check) {
	c.err = s.Engine.Decide(ctx, &c.request, &c.decision)
}

// appendReply replies as CL.THROTTLE does, with the rule's name last.
// After WITHTICKET, the ticket, the lease and the delay follow.
func (c *check) appendReply(out []byte) []byte {
	if c.err != nil {
		return redcon.AppendError(out, "ERR "+c.err.Error())
	}
	d := &c.decision
	rule, limit, remaining, retry, reset := d.Rule, int64(-1), int64(-1), int64(-1), int64(0)
	if o := d.Tightest(); o != nil {
		rule, limit, remaining, reset = o.Rule.Name, o.Quota.Capacity(), o.Remaining, wholeSeconds(o.Reset)
	} else if !d.Allowed {
		limit, remaining = 0, 0
	}
	if d.RetryAfter > 0 {
		retry = wholeSeconds(d.RetryAfter)
	}
	length, ticketed := 6, c.request.Finish == weir.FinishByTicket
	if ticketed {
		length += 3
	}
	out = appendVerdict(redcon.AppendArray(out, length), !d.Allowed, limit, remaining, retry, reset)
	out = redcon.AppendBulkString(out, rule)
	if ticketed {
		out = redcon.AppendInt(redcon.AppendBulkString(out, d.Ticket), d.Lease.Milliseconds())
		out = redcon.AppendInt(out, (d.Delay + time.Millisecond - 1).Milliseconds())
	}
	return out
}

func wholeSeconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }

// parseCheck takes an option wherever a name could stand, until ATTRS.
func parseCheck(args [][]byte, r *weir.Request) (err error) {
	*r = weir.Request{Attributes: r.Attributes[:0], Costs: r.Costs[:0], Finish: weir.FinishNever}
	for options := true; len(args) > 0 && err == nil; {
		switch word := args[0]; {
		case options && is(word, "attrs"):
			options, args = false, args[1:]
		case options && is(word, "peek"):
			r.Peek, args = true, args[1:]
		case options && is(word, "withticket"):
			r.Finish, args = weir.FinishByTicket, args[1:]
		case options && is(word, "spend"):
			if len(args) < 3 {
				return errors.New("SPEND takes a unit and an amount; " + checkUsage)
			}
			args, err = args[3:], addCost(&r.Costs, args[1], args[2])
		case bytes.IndexByte(word, '=') >= 0:
			return errors.New("a name and its value are two arguments, with no =; " + checkUsage)
		case len(args) == 1:
			return errors.New("the last name has no value; " + checkUsage)
		case options && is(word, "holder"):
			r.Holder, args = string(args[1]), args[2:]
		case options && is(word, "action"):
			r.Action, args = string(args[1]), args[2:]
		case options && is(word, "cost"):
			args, err = args[2:], addCost(&r.Costs, nil, args[1])
		default:
			r.Attributes, args = append(r.Attributes, weir.Attribute{Name: string(word), Value: string(args[1])}), args[2:]
		}
	}
	return err
}

func addCost(costs *[]weir.Cost, unit, amount []byte) error {
	n, err := strconv.ParseInt(string(amount), 10, 64)
	if err != nil {
		return fmt.Errorf("the cost %q is not a whole number in range", excerpt(amount))
	}
	*costs = append(*costs, weir.Cost{Unit: string(unit), Amount: n})
	return nil
}
