package redis

import (
	"cmp"
	"context"
	"crypto/sha1"
	"embed"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/valkey-io/valkey-go"

	"github.com/weir/weir/store/internal/guard"
)

//go:embed lua
var sources embed.FS

var (
	decideScript  = newScript("batch")
	recordsScript = newScript("records")
	noticesScript = newScript("notices")
	secretScript  = newScript("secret")
	nodesScript   = newScript("nodes")
)

// script is called by its hash, so nodes of two releases each run their own.
type script func() (text, sha string)

// newScript leaves the work until the first call, which most commands never make.
func newScript(name string) script {
	return sync.OnceValues(func() (string, string) {
		text := inline(source(name))
		sum := sha1.Sum([]byte(text))
		return text, hex.EncodeToString(sum[:])
	})
}

// source is the text of a file, with each line "--include NAME" replaced by that file's.
func source(name string) string {
	const include = "--include "
	text, err := sources.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err)
	}
	return regexp.MustCompile(include+`\w+`).ReplaceAllStringFunc(string(text), func(line string) string { return source(line[len(include):]) })
}

// inline puts constants, which are locals in capitals, where they are used. A
// script's functions are made anew for each call, and pay for every local that they use.
func inline(source string) string {
	declaration, values := regexp.MustCompile(`(?m)^ *local ([A-Z][A-Z_, ]*) = (.*?)( --.*)?$`), map[string]string{}
	for _, match := range declaration.FindAllStringSubmatch(source, -1) {
		literals := strings.Split(match[2], ", ")
		for i, name := range strings.Split(match[1], ", ") {
			values[name] = "(" + literals[i] + ")"
		}
	}
	return regexp.MustCompile(`\b[A-Z_]+\b`).ReplaceAllStringFunc(declaration.ReplaceAllString(source, ""), func(word string) string {
		return cmp.Or(values[word], word)
	})
}

// run sends the script again only if the server did not know it. With retries
// and connection lifetimes off, the client itself resends only on MOVED and ASK.
// All keys must have one tag.
func (s script) run(ctx context.Context, client valkey.Client, keys []string, args ...string) valkey.ValkeyResult {
	send := func(verb, body string) valkey.ValkeyResult {
		command := client.B().Arbitrary(verb, body, strconv.Itoa(len(keys))).Keys(keys[0]).Args(keys[1:]...).Args(args...)
		return client.Do(ctx, command.Build())
	}
	text, sha := s()
	result := send("EVALSHA", sha)
	if reply, ok := valkey.IsValkeyErr(result.Error()); ok && reply.IsNoScript() {
		return send("EVAL", text)
	}
	return result
}

// Redis 6.2 puts the code of an error inside a script after a dash.
var (
	// A server gives these before a script starts, or at its first write.
	nothingRan = regexp.MustCompile(`^(ASK|BUSY|CLUSTERDOWN|LOADING|MASTERDOWN|MOVED|NOAUTH|NOPERM|TRYAGAIN) |(^|-)(MISCONF|NOREPLICAS|OOM|READONLY) `)
	wrongNode  = regexp.MustCompile(`^(CLUSTERDOWN|MASTERDOWN|MOVED|NOAUTH) |(^|-)READONLY `)
	migrating  = regexp.MustCompile(`^TRYAGAIN `)
	denied     = regexp.MustCompile(`^(NOAUTH|NOPERM|WRONGPASS) |DB index is out of range|SELECT is not allowed`)
)

// replied reports whether err is a reply of the server's that matches.
func replied(err error, pattern *regexp.Regexp) bool {
	var reply *valkey.ValkeyError
	return errors.As(err, &reply) && pattern.MatchString(reply.Error())
}

// lostServer reports whether err calls for another connection.
func lostServer(err error) bool {
	var reply *valkey.ValkeyError
	return !errors.As(err, &reply) || replied(err, wrongNode)
}

// outcome marks the error of a script that cannot have written anything.
func outcome(err error) error {
	var op *net.OpError
	if replied(err, nothingRan) || errors.As(err, &op) && op.Op == "dial" {
		return notSent(err)
	}
	return err
}

func notSent(err error) error { return fmt.Errorf("%w: %w", guard.ErrNotSent, err) }
