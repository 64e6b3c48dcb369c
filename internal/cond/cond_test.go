package cond

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

var attributes = []string{"method", "path", "ip", "user", "agent"}

const slotMethod, slotPath, slotIP, slotUser = 0, 1, 2, 3

func declarations() Declarations {
	return Declarations{
		Attributes: attributes, IP: slotIP,
		Lists: map[string][]string{
			"pilot":  {"root", "ann"},
			"office": {"10.0.0.0/8", "2001:DB8:0::1", "::ffff:192.0.2.7"},
			"routes": {"/a/**", "/*/b"},
			"dirs":   {"/a/", "/ab"},
			"nobody": {},
		},
		Facts: map[string]string{
			"web":   `!api || user != ""`,
			"api":   `path.startsWith("/a/")`,
			"large": `int(user) > 5`,
		},
	}
}

func newEnv(tb testing.TB, d Declarations) *Env {
	tb.Helper()
	env, errs := NewEnv(d)
	if errs != nil {
		tb.Fatal(errs)
	}
	return env
}

func compile(tb testing.TB, env *Env, source string) *Expr {
	tb.Helper()
	x, errs := env.Compile(source)
	if errs != nil {
		tb.Fatalf("%s: %v", source, errs)
	}
	return x
}

// frame reads a request written as "user=ann path=/a".
func frame(env *Env, request string) *Frame {
	f := &Frame{}
	f.Reset(env)
	for pair := range strings.FieldsSeq(request) {
		name, value, _ := strings.Cut(pair, "=")
		f.Values[slices.Index(attributes, name)] = value
	}
	f.Addr, _ = netip.ParseAddr(f.Values[slotIP])
	return f
}

func result(holds bool, err error) string {
	if err != nil && !holds {
		return "error"
	}
	return fmt.Sprint(holds)
}

func TestEval(t *testing.T) {
	env := newEnv(t, declarations())
	for _, c := range [][3]string{
		{`ip in office`, "ip=10.9.9.9", "true"},
		{`ip in office`, "ip=2001:db8::1", "true"},
		{`ip in office`, "ip=192.0.2.7", "true"},
		{`ip in office`, "ip=192.0.2.8", "false"},
		{`ip in office + ["192.0.2.0/24"]`, "ip=192.0.2.8", "true"},
		{`ip.inRange(["0.0.0.0/0", "::/0"])`, "", "false"},
		{`ip == "2001:DB8:0::1"`, "ip=2001:db8::1", "true"},
		{`"::ffff:10.0.0.1" != ip`, "ip=10.0.0.1", "false"},
		{`ip == ""`, "", "true"},
		{`ip in user.split(",")`, "ip=10.0.0.1 user=a,10.0.0.1", "true"},
		{`user.inRange("10.0.0.0/8")`, "user=10.0.0.1", "true"},
		{`user.inRange("10.0.0.0/8")`, "user=ann", "false"},
		{`path.glob("/login{,.*}")`, "path=/login.json", "true"},
		{`path.glob("/login{,.*}")`, "path=/login", "true"},
		{`path.glob("/login{,.*}")`, "path=/logins", "false"},
		{`path.glob("/api/*/users/**")`, "path=/api/v1/users", "true"},
		{`path.glob("/api/*/users/**")`, "path=/api/v1/users/7/keys", "true"},
		{`path.glob("/api/*/users/**")`, "path=/api/v1/x/users", "false"},
		{`path.glob(r"/\{a,b\}")`, "path=/{a,b}", "true"},
		{`path.glob("/{a,{b,c}[,]}")`, "path=/c,", "true"},
		{`path.lowerAscii().glob(routes)`, "path=/X/B", "true"},
		{`path.startsWithAny(dirs)`, "path=/abc", "true"},
		{`path.startsWithAny(nobody)`, "path=/abc", "false"},
		{`.user in pilot`, "user=ann", "true"},
		{`large || api`, "path=/a/", "true"},
		{`large && api`, "path=/b", "false"},
		{`large && api`, "path=/a/", "error"},
		{`!large`, "user=ann", "error"},
		{`dyn(user) || false`, "user=ann", "error"},
	} {
		// A conditional hands everything inside it to the interpreter.
		for _, source := range []string{c[0], "(" + c[0] + ") ? true : false"} {
			if got := result(compile(t, env, source).Eval(frame(env, c[1]))); got != c[2] {
				t.Errorf("%s on %q = %s, want %s", source, c[1], got, c[2])
			}
		}
	}
}

func TestNilExpr(t *testing.T) {
	var x *Expr
	if holds, err := x.Eval(nil); !holds || err != nil || x.Reads() != nil || x.Literals(0) != nil || x.String() != "" || x.Why(nil) == "" {
		t.Error("a nil Expr must be true and read nothing")
	}
}

func TestWhy(t *testing.T) {
	env := newEnv(t, declarations())
	for _, c := range [][3]string{
		{`user != "" && web`, "", `user != "" is false`},
		{`method == "GET" && web`, "method=GET path=/a/", `path.startsWith("/a/") is true (in fact api) and user != "" is false (in fact web)`},
		{`method == "GET" || user in pilot`, "user=ann", `user in pilot is true`},
		{`api || large`, "user=secret", `int(user) > 5 fails (in fact large)`},
		{`pilot.exists(p, p == user)`, "user=secret", `pilot.exists(p, p == user) is false`},
	} {
		if got := compile(t, env, c[0]).Why(frame(env, c[1])); got != c[2] {
			t.Errorf("%s on %q: got %s, want %s", c[0], c[1], got, c[2])
		}
	}
}

func TestErrorsHoldNoValues(t *testing.T) {
	env := newEnv(t, declarations())
	for _, source := range []string{
		`int(user) > 1`, `{"a": true}[user]`, `timestamp(user) > timestamp(0)`, `duration(user) > duration("1s")`,
		`timestamp(0).getHours(user) > 1`, `bool(user)`, `double(user) > 1.0`,
	} {
		if _, err := compile(t, env, source).Eval(frame(env, "user=secret")); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: error %v", source, err)
		}
	}
}

func TestReadsLiteralsAndUnused(t *testing.T) {
	env := newEnv(t, declarations())
	x := compile(t, env, `web && ("get" == method || method in ["PUT", "get"] || method in pilot || method.startsWith("P"))`)
	if _, errs := env.Compile(`ip in office and path == "routes"`); errs == nil {
		t.Fatal("compiled")
	}
	got := fmt.Sprintf("%v %q %q %v", x.Reads(), x.Literals(slotMethod), x.Literals(slotUser), env.Unused())
	if want := `[0 1 3] ["PUT" "get"] [""] [dirs large nobody routes]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestBrokenFacts(t *testing.T) {
	env, errs := NewEnv(Declarations{Attributes: attributes, IP: slotIP, Facts: map[string]string{
		"a": "b", "b": "true && c", "c": "true && a", "self": "self", "typo": `usr == ""`, "fine": "typo || a",
	}})
	if len(errs) != 3 || errs["typo"] == nil || errs["self"] == nil || errs["c"][0].Offset != 8 || !strings.Contains(errs["c"][0].Message, "a -> b -> c -> a") {
		t.Errorf("errors: %v", errs)
	}
	if got := result(compile(t, env, "fine").Eval(frame(env, ""))); got != "error" {
		t.Errorf("a broken fact gave %s", got)
	}
}

func TestReservedAndRepeatedNames(t *testing.T) {
	env := newEnv(t, Declarations{
		Attributes: []string{"user", "type", "user", "", "a-b", "size"}, IP: -1,
		Lists: map[string][]string{"user": nil}, Facts: map[string]string{"in": "true"},
	})
	if got := compile(t, env, `type(user) == string && size(size) == 0`).Reads(); !slices.Equal(got, []int{0, 5}) {
		t.Errorf("reads %v", got)
	}
}

// Without the cache, each of these facts would double the work of the one before.
func TestFactsAreWorkedOutOncePerFrame(t *testing.T) {
	d := declarations()
	d.Facts["f0"] = `user == "ann"`
	for i := range 100 {
		d.Facts[fmt.Sprint("f", i+1)] = strings.ReplaceAll("f && f || f && f", "f", fmt.Sprint("f", i))
	}
	env := newEnv(t, d)
	x := compile(t, env, "f100")
	ix := NewIndex([]*Expr{x, x, x, x, x})
	f := frame(env, "user=ann")
	if got := x.Why(f); got != `user == "ann" is true (in fact f0)` || len(ix.Candidates(f, nil)) != 5 || len(x.Literals(slotUser)) != 1 {
		t.Errorf("why: %s", got)
	}
	f.Values[slotUser] = "bob"
	if holds, _ := compile(t, env, "f0 ? true : false").Eval(f); !holds {
		t.Error("the interpreter worked the fact out again")
	}
	f.Reset(env)
	if holds, _ := x.Eval(f); holds {
		t.Error("Reset kept the fact")
	}
}

func TestCommonSubsetDoesNotAllocate(t *testing.T) {
	env := newEnv(t, declarations())
	var exprs []*Expr
	for _, source := range []string{
		`web && user in pilot`, `ip in office`, `path.glob("/a/*/{b,c}/**")`, `path.glob(routes)`, `path.startsWithAny(dirs)`,
		`user != agent && !path.endsWith("x") && path.contains("b")`, `method in ["GET", ""]`, `agent.inRange(office)`,
	} {
		exprs = append(exprs, compile(t, env, source))
	}
	ix, f, found := NewIndex(exprs), &Frame{}, []int32(nil)
	addr, held := netip.MustParseAddr("10.0.0.1"), 0
	allocs := testing.AllocsPerRun(100, func() {
		f.Reset(env)
		f.Values[slotPath], f.Values[slotUser], f.Addr, held = "/a/x/b", "ann", addr, 0
		found = ix.Candidates(f, found[:0])
		for _, i := range found {
			if holds, _ := exprs[i].Eval(f); holds {
				held++
			}
		}
	})
	if allocs != 0 || held != 7 {
		t.Errorf("%v allocations, %d conditions held", allocs, held)
	}
}
