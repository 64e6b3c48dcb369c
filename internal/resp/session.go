package resp

import (
	"bytes"
	"fmt"
	"math"
	"strings"

	"github.com/tidwall/redcon"
)

// session is what a connection has said so far. It turns commands into replies, and does no I/O.
type session struct {
	server *Server
	// out holds the replies that have not been sent.
	out []byte

	id                  int64
	name                string
	db                  int
	resp3, authed, done bool
	// tx is nil outside MULTI.
	tx *transaction

	// Commands that have no reply yet are in batch or in checks, never in both.
	batch  batch
	checks []*check
	counts struct{ allowed, refused, degraded uint64 }
}

// transaction is what has been queued since MULTI, in the protocol's own form.
type transaction struct {
	text   []byte
	length int
	failed bool
}

type command struct {
	// run gets the arguments after the name, of which there are from least to most.
	run         func(*session, [][]byte)
	least, most int
	// open commands need no AUTH; immediate ones are not queued by MULTI.
	open, immediate bool
	// lastKey is the position of the last key, as COMMAND reports it.
	lastKey int64
}

const (
	throttleName = "cl.throttle"
	checkName    = "weir.check"
	many         = math.MaxInt
)

var commands map[string]command

// The table is filled here because EXEC and COMMAND refer back to it.
func init() {
	commands = map[string]command{
		throttleName:  {run: (*session).throttle, most: many, lastKey: 1},
		checkName:     {run: (*session).check, most: many},
		"weir.finish": {run: (*session).finish, least: 1, most: many},
		"weir.renew":  {run: (*session).renew, least: 1, most: 1},
		"del":         {run: (*session).del, least: 1, most: many, lastKey: -1},
		"unlink":      {run: (*session).del, least: 1, most: many, lastKey: -1},

		"multi":   {run: (*session).multi, immediate: true},
		"exec":    {run: (*session).exec, immediate: true},
		"discard": {run: (*session).discard, immediate: true},

		"auth":    {run: (*session).auth, least: 1, most: 2, open: true},
		"hello":   {run: (*session).hello, most: many, open: true},
		"quit":    {run: (*session).quit, most: many, open: true, immediate: true},
		"ping":    {run: (*session).ping, most: 1},
		"echo":    {run: (*session).ping, least: 1, most: 1},
		"select":  {run: (*session).selectDB, least: 1, most: 1},
		"client":  {run: (*session).client, least: 1, most: many},
		"command": {run: (*session).describe, most: many},
		"info":    {run: (*session).info, most: many},
	}
}

// run carries out one command. args must stay as they are until the next flush.
func (c *session) run(args [][]byte) {
	switch direct := c.authed && c.tx == nil; {
	case direct && is(args[0], throttleName):
		c.throttle(args[1:])
		return
	case direct && is(args[0], checkName):
		c.check(args[1:])
		return
	}
	c.flush()
	name := strings.ToLower(excerpt(args[0]))
	cmd, known := commands[name]
	switch n := len(args) - 1; {
	case name == "post" || name == "host:":
		// A web page can make a browser send HTTP here, whose body would be read as commands.
		c.hangUp("ERR this port speaks the Redis protocol, not HTTP")
	case !known:
		c.reject(fmt.Sprintf("ERR unknown command '%s'; Weir answers CL.THROTTLE, WEIR.CHECK, WEIR.FINISH, WEIR.RENEW and DEL", excerpt(args[0])))
	case n < cmd.least || n > cmd.most:
		c.reject(fmt.Sprintf("ERR wrong number of arguments for '%s' command", name))
	case !c.authed && !cmd.open:
		c.reject(noAuth)
	case c.tx != nil && !cmd.immediate:
		c.enqueue(args)
	default:
		cmd.run(c, args[1:])
	}
}

// flush answers the commands that have no reply yet. It comes before any other
// reply, and before the bytes that their keys point into are reused.
func (c *session) flush() {
	c.flushThrottles()
	c.flushChecks()
}

func (c *session) fail(message string) {
	c.flush()
	c.out = redcon.AppendError(c.out, message)
}

// reject fails a command, and the transaction that it was meant for.
func (c *session) reject(message string) {
	if c.fail(message); c.tx != nil {
		*c.tx = transaction{failed: true}
	}
}

func (c *session) hangUp(message string) {
	c.fail(message)
	c.done = true
}

func (c *session) ok() { c.out = redcon.AppendOK(c.out) }

func (c *session) multi([][]byte) {
	if c.tx != nil {
		c.fail("ERR MULTI calls can not be nested")
		return
	}
	c.tx = new(transaction)
	c.ok()
}

func (c *session) enqueue(args [][]byte) {
	tx := c.tx
	if !tx.failed {
		tx.text, tx.length = redcon.AppendArray(tx.text, len(args)), tx.length+1
		for _, arg := range args {
			tx.text = redcon.AppendBulk(tx.text, arg)
		}
	}
	if len(tx.text) > maxBacklog {
		c.reject(fmt.Sprintf("ERR the transaction is over %d MiB", maxBacklog>>20))
		return
	}
	c.out = redcon.AppendString(c.out, "QUEUED")
}

func (c *session) exec([][]byte) {
	tx := c.tx
	switch c.tx = nil; {
	case tx == nil:
		c.fail("ERR EXEC without MULTI")
	case tx.failed:
		c.fail("EXECABORT Transaction discarded because of previous errors.")
	default:
		c.out = redcon.AppendArray(c.out, tx.length)
		var args [][]byte
		for text, start := tx.text, len(c.out); len(text) > 0; {
			_, args, _, text, _ = redcon.ReadNextCommand(text, args) // enqueue wrote it
			if len(c.out)-start > 2*maxBacklog {
				c.hangUp("ERR the transaction's replies are too large")
				return
			}
			c.run(args)
		}
	}
}

func (c *session) discard([][]byte) {
	if c.tx == nil {
		c.fail("ERR DISCARD without MULTI")
		return
	}
	c.tx = nil
	c.ok()
}

// is reports whether arg is word, in any letter case.
func is(arg []byte, word string) bool {
	return len(arg) == len(word) && bytes.EqualFold(arg, []byte(word))
}

// excerpt is as much of an argument as an error quotes.
func excerpt(arg []byte) string { return string(arg[:min(len(arg), 128)]) }
