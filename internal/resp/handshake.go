package resp

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/tidwall/redcon"
)

// These are the commands that Redis clients send of their own accord.

const (
	// redisVersion is what clients that choose features by version are told.
	redisVersion = "7.0.0"
	noAuth       = "NOAUTH Authentication required."
)

func (c *session) auth(args [][]byte) {
	if len(args) == 1 && c.server.IsToken == nil {
		// Clients know this sentence, and some go on after it.
		c.fail("ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?")
	} else if c.logIn(args[len(args)-1]) {
		c.ok()
	}
}

// logIn replies only if it fails.
func (c *session) logIn(password []byte) bool {
	if isToken := c.server.IsToken; isToken != nil && !isToken(string(password)) {
		c.fail("WRONGPASS invalid username-password pair or user is disabled.")
		return false
	}
	c.authed = true
	return true
}

func (c *session) hello(args [][]byte) {
	resp3, name := c.resp3, c.name
	if len(args) > 0 {
		if resp3 = is(args[0], "3"); !resp3 && !is(args[0], "2") {
			c.fail("NOPROTO unsupported protocol version")
			return
		}
		args = args[1:]
	}
	for len(args) > 0 {
		switch {
		case is(args[0], "auth") && len(args) > 2:
			if !c.logIn(args[2]) {
				return
			}
			args = args[3:]
		case is(args[0], "setname") && len(args) > 1:
			name, args = excerpt(args[1]), args[2:]
		default:
			c.fail("ERR Syntax error in HELLO; write HELLO [2|3 [AUTH user token] [SETNAME name]]")
			return
		}
	}
	if !c.authed {
		c.fail(noAuth)
		return
	}
	c.resp3, c.name = resp3, name
	proto := redcon.SimpleInt(2)
	if resp3 {
		proto = 3
	}
	c.replyMap("server", "weir", "version", redisVersion, "proto", proto, "id", redcon.SimpleInt(c.id),
		"mode", "standalone", "role", "master", "modules", []string{})
}

// replyMap writes names and values. redcon has no RESP3 types.
func (c *session) replyMap(pairs ...any) {
	if c.resp3 {
		c.out = fmt.Appendf(c.out, "%%%d\r\n", len(pairs)/2)
	} else {
		c.out = redcon.AppendArray(c.out, len(pairs))
	}
	for _, v := range pairs {
		c.out = redcon.AppendAny(c.out, v)
	}
}

func (c *session) replyNull() {
	if c.resp3 {
		c.out = append(c.out, "_\r\n"...)
	} else {
		c.out = redcon.AppendNull(c.out)
	}
}

func (c *session) quit([][]byte) {
	c.ok()
	c.done = true
}

func (c *session) ping(args [][]byte) {
	if len(args) == 0 {
		c.out = redcon.AppendString(c.out, "PONG")
	} else {
		c.out = redcon.AppendBulk(c.out, args[0])
	}
}

func (c *session) selectDB(args [][]byte) {
	db, err := strconv.Atoi(string(args[0]))
	if err != nil || db < 0 || db >= databases {
		c.fail("ERR DB index is out of range")
		return
	}
	c.db = db
	c.ok()
}

func (c *session) client(args [][]byte) {
	switch sub, n := args[0], len(args)-1; {
	case is(sub, "setinfo") && n == 2:
		c.ok()
	case is(sub, "setname") && n == 1:
		c.name = excerpt(args[1])
		c.ok()
	case is(sub, "getname") && c.name == "":
		c.replyNull()
	case is(sub, "getname"):
		c.out = redcon.AppendBulkString(c.out, c.name)
	case is(sub, "id"):
		c.out = redcon.AppendInt(c.out, c.id)
	default:
		c.unknownSubcommand(sub)
	}
}

func (c *session) unknownSubcommand(sub []byte) {
	c.fail(fmt.Sprintf("ERR unknown subcommand or wrong number of arguments for '%s'", excerpt(sub)))
}

// describe is COMMAND.
func (c *session) describe(args [][]byte) {
	switch {
	case len(args) == 0:
		c.out = redcon.AppendArray(c.out, len(commands))
		for _, name := range slices.Sorted(maps.Keys(commands)) {
			c.out = commands[name].appendInfo(c.out, name)
		}
	case is(args[0], "count"):
		c.out = redcon.AppendInt(c.out, int64(len(commands)))
	case is(args[0], "docs"):
		c.replyMap()
	default:
		c.unknownSubcommand(args[0])
	}
}

// appendInfo writes the name, arity, flags, and first key, last key and step.
func (cmd command) appendInfo(out []byte, name string) []byte {
	arity, firstKey := int64(cmd.least+1), max(cmd.lastKey, -cmd.lastKey)
	if cmd.most > cmd.least {
		arity = -arity
	}
	out = redcon.AppendArray(redcon.AppendInt(redcon.AppendBulkString(redcon.AppendArray(out, 6), name), arity), 0)
	return redcon.AppendInt(redcon.AppendInt(redcon.AppendInt(out, firstKey), cmd.lastKey), firstKey)
}

func (c *session) info([][]byte) {
	c.out = redcon.AppendBulkString(c.out, "# Server\r\nredis_version:"+redisVersion+"\r\nredis_mode:standalone\r\nweir_version:"+c.server.Version+
		"\r\n\r\n# Persistence\r\nloading:0\r\n\r\n# Replication\r\nrole:master\r\n")
}
