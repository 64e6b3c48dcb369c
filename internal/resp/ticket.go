package resp

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/weir/weir"
)

const finishUsage = "write WEIR.FINISH ticket [STATUS n] [ABORTED] [COST n] [SPEND unit n]"

func (c *session) finish(args [][]byte) {
	result, err := parseResult(args[1:])
	if err == nil {
		err = c.server.Engine.Finish(c.server.ctx, string(args[0]), result)
	}
	c.acknowledge(err)
}

func (c *session) renew(args [][]byte) {
	c.acknowledge(c.server.Engine.Renew(c.server.ctx, string(args[0])))
}

func (c *session) acknowledge(err error) {
	switch {
	case err == nil:
		c.ok()
	case errors.Is(err, weir.ErrUnknownTicket):
		c.fail("NOTICKET " + err.Error())
	case errors.Is(err, weir.ErrLeaseLost):
		c.fail("LEASELOST " + err.Error())
	case errors.Is(err, weir.ErrUnavailable):
		c.fail("UNAVAILABLE " + err.Error())
	default:
		c.fail("ERR " + err.Error())
	}
}

func parseResult(args [][]byte) (r weir.Result, err error) {
	for len(args) > 0 && err == nil {
		switch {
		case is(args[0], "aborted"):
			r.Aborted, args = true, args[1:]
		case is(args[0], "status") && len(args) > 1:
			if r.Status, err = strconv.Atoi(string(args[1])); err != nil {
				err = fmt.Errorf("the status %q is not a number", excerpt(args[1]))
			}
			args = args[2:]
		case is(args[0], "cost") && len(args) > 1:
			args, err = args[2:], addCost(&r.Costs, nil, args[1])
		case is(args[0], "spend") && len(args) > 2:
			args, err = args[3:], addCost(&r.Costs, args[1], args[2])
		default:
			err = fmt.Errorf("cannot read %q; %s", excerpt(args[0]), finishUsage)
		}
	}
	return r, err
}
