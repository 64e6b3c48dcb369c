package resp

import (
	"io"
	"strings"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testbed"
)

func TestHandshake(t *testing.T) {
	c := newRig(t, false, Options{}).connect(t)
	c.want("ping", "PONG", "PING a", "a", "ECHO b", "b", "ECHO", "-ERR wrong number of arguments for 'echo' command",
		"HELLO", "server weir version 7.0.0 proto 2 *", "HELLO 4", "-NOPROTO*", "HELLO 2 SETNAME", "-ERR Syntax*",
		"CLIENT SETINFO lib-name x", "OK", "CLIENT GETNAME", "", "CLIENT SETNAME web", "OK", "CLIENT GETNAME", "web",
		"CLIENT ID", "1", "CLIENT KILL x", "-ERR unknown subcommand*", "SELECT 16", "-ERR DB index is out of range",
		"COMMAND DOCS", "", "COMMAND", "auth -2  0 0 0 cl.throttle -1  1 1 1 *", "INFO", "# Server*",
		"AUTH x", "-ERR AUTH <password> called without*", "GET k", "-ERR unknown command 'GET'*")
	c.send([]byte("\r\nECHO 'a b'\r\nHELLO 3\r\nQUIT\r\nPING\r\n"))
	got, _ := io.ReadAll(c)
	if text := string(got); !strings.HasPrefix(text, "$3\r\na b\r\n%7\r\n") || !strings.HasSuffix(text, "+OK\r\n") {
		t.Errorf("got %q", text)
	}
}

func withToken(text string) bool { return text == "s3cret" }

func TestAuth(t *testing.T) {
	r := newRig(t, false, Options{IsToken: withToken})
	for _, login := range []string{"AUTH s3cret", "AUTH default s3cret", "HELLO 2 AUTH default s3cret"} {
		c := r.connect(t)
		c.want("AUTH s3cre", "-WRONGPASS*", "HELLO 2 AUTH s3cret x", "-WRONGPASS*")
		for _, command := range []string{"CL.THROTTLE k 0 1 1", "WEIR.CHECK", "DEL k", "MULTI", "INFO", "HELLO 2"} {
			c.want(command, "-NOAUTH*")
		}
		c.pipeline(login)
		c.want("CL.THROTTLE k 0 1 1", "0 1 0 -1 1", "DEL k", "1")
	}
}

func TestTransactions(t *testing.T) {
	const call = "CL.THROTTLE k 1 1 1"
	newRig(t, true, Options{}).connect(t).want(
		"EXEC", "-ERR EXEC without MULTI", "DISCARD", "-ERR DISCARD without MULTI",
		"MULTI", "OK", call, "QUEUED", "DISCARD", "OK",
		"MULTI", "OK", call, "QUEUED", "GET k", "-ERR unknown*", call, "QUEUED", "EXEC", "-EXECABORT*",
		"MULTI", "OK", call, "QUEUED", "MULTI", "-ERR MULTI calls can not be nested", "PING", "QUEUED", call, "QUEUED", call, "QUEUED",
		"EXEC", "0 2 1 -1 1 PONG 0 2 0 -1 2 1 2 0 1 2")
}

func TestRepliesQuoteTextSafely(t *testing.T) {
	c := newRig(t, false, Options{}).connect(t)
	c.send([]byte(`CL.THROTTLE k "1\r\n+OK" 1 1` + "\n"))
	if got := show(c.next()); !strings.HasSuffix(got, "integer: 1  +OK") {
		t.Errorf("got %q", got)
	}
	c.want("CL.THROTTLE \xff\x00 0 1 1", "0 1 0 -1 1")
}

func TestCheck(t *testing.T) {
	r := newRig(t, false, Options{})
	var err error
	if r.Engine, err = weir.Open(testbed.Policy(t, `
attributes: {user: {}, cost: {}}
exempt: [{name: health, when: path == "/health"}]
block: [{name: scrapers, when: path == "/wp"}]
rules:
  - {name: per_user, by: [user], limit: 3/1m}
  - {name: by_cost, action: odd, by: [cost], limit: 5/1m}
  - {name: tokens, action: chat, unit: tokens, limit: 100/1h}
`), weir.Options{Store: r.Store}); err != nil {
		t.Fatal(err)
	}
	r.connect(t).want(
		"WEIR.CHECK user ann", "0 3 2 -1 60 per_user",
		"weir.check peek user ann", "0 3 2 -1 60 per_user",
		"WEIR.CHECK COST 2 user ann", "0 3 0 -1 60 per_user",
		"WEIR.CHECK user ann", "1 3 0 60 60 per_user",
		"WEIR.CHECK COST 4 user ann", "1 3 0 -1 60 per_user",
		"WEIR.CHECK user PEEK", "0 3 2 -1 60 per_user",
		"WEIR.CHECK ACTION odd ATTRS cost 4", "0 5 4 -1 60 by_cost",
		"WEIR.CHECK ACTION chat SPEND tokens 70", "0 100 30 -1 3600 tokens",
		"WEIR.CHECK user eve COST 2", "0 3 1 -1 60 per_user",
		"WEIR.CHECK user eve SPEND tokens 5 ACTION chat", "0 100 25 -1 3600 tokens",
		"WEIR.CHECK user=eve path=/x", "-ERR a name and its value are two arguments*",
		"WEIR.CHECK user ann path /health", "0 -1 -1 -1 0 health",
		"WEIR.CHECK path /wp", "1 0 0 -1 0 scrapers",
		"WEIR.CHECK", "0 -1 -1 -1 0 ",
		"WEIR.CHECK user", "-ERR the last name has no value*",
		"WEIR.CHECK SPEND 5", "-ERR SPEND takes*",
		"WEIR.CHECK COST 1.5", `-ERR the cost "1.5" is not*`,
		"WEIR.CHECK COST -1 user bob", "-ERR invalid request*")
}
