package cond

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"
)

// In each source, § marks where the error points.
var faults = [][2]string{
	{`§`, "empty"},
	{`user §= "a=b"`, "write =="},
	{`user §=== "a"`, "== or !="},
	{`user == "é and" §and api`, "&&"},
	{`api §OR web`, "||"},
	{`api §& web`, "&&"},
	{`§not api`, "write !"},
	{`not§(api)`, "write !"},
	{`user §not in pilot`, "!(x in list)"},
	{`§!user in pilot`, "brackets"},
	{`path §=~ "a"`, "matches"},
	{`path §startsWith "/a"`, "as a method"},
	{`path == §/login`, "quotes"},
	{`ip == §10.0.0.1`, "quotes"},
	{`user == §“ann”`, "straight quotes"},
	{`user == §"ann`, "close each string"},
	{`path.matches(§"\d")`, "raw string"},
	{`(api && web§`, "brackets"},
	{`§has(user)`, `!= ""`},
	{`user §!= null`, `!= ""`},
	{`method == §POST`, `"POST"`},
	{`method in [§POST]`, `"POST"`},
	{"user == \"é\" &&\r\n  §usr == \"\"", "did you mean user?"},
	{`user in §pilots`, "did you mean pilot?"},
	{`§True`, "did you mean true?"},
	{`§tenant == "a"`, "declare it"},
	{`path.startswith§("/a")`, "did you mean startsWith?"},
	{`path.toLowerCase§() == "a"`, "lowerAscii"},
	{`path.startsWith§(dirs)`, "string.(string)"},
	{`user §== 5`, "int(...)"},
	{`user §> 5`, "int(...)"},
	{`user §== true`, `"true"`},
	{`user §== pilot`, "`in`"},
	{`"a" §in user`, "contains"},
	{`user in ["a", §1]`, "expected type"},
	{`§user`, `user != ""`},
	{`api && §user`, `user != ""`},
	{`§size(user)`, "true or false"},
	{`path.matches(§"(")`, "RE2"},
	{`path.matches(§user)`, "constant"},
	{`path.glob(§"/{a")`, "not a valid glob"},
	{`path.glob(§user)`, "constant"},
	{`path.glob(§"` + strings.Repeat("{a,b}", 100) + `")`, "combinations"},
	{`ip == §"10.0.0.0/8"`, `ip.inRange("10.0.0.0/8")`},
	{`ip == §"localhost"`, "not an IP address"},
	{`ip in §pilot`, `in list pilot: "root"`},
	{`ip in §[user, "10.0.0.0/8"]`, "list of constants"},
	{`ip.inRange(§"10.0.0.0/33")`, "not an IP address"},
	{`duration(§"soon") > duration("1s")`, "duration"},
	{`int("x") §> 1`, "constants"},
	{`pilot.exists§(ip, ip == "a")`, "another name"},
	{`pilot.exists(a, pilot.exists§(b, a == b))`, "loop inside a loop"},
	{`[1].map(x, §{x: x})` + strings.Repeat(`.map(x, {x: x})`, 25) + `.size() > 0`, "only once"},
	{`[1].map(x, §[x, x]) == []`, "only once"},
	{`many.exists§(p, path.startsWith(p))`, "startsWithAny"},
	{`path.matches§("a{1000}b{1000}c{1000}d{1000}")`, "limit"},
	{`path.replace("a", path).replace("a", path) §== ""`, "limit"},
	{"§" + strings.Repeat("(", 100) + "api" + strings.Repeat(")", 100), "nested"},
	{"§" + strings.Repeat("api || ", 3000) + "api", "bytes long"},
}

func largeEnv(tb testing.TB) *Env {
	d := declarations()
	for i := range 100_000 {
		d.Lists["many"] = append(d.Lists["many"], fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255))
	}
	d.Lists["bots"] = d.Lists["many"][:200]
	return newEnv(tb, d)
}

func TestErrorsNameThePlaceAndTheFix(t *testing.T) {
	env := largeEnv(t)
	for _, c := range faults {
		before, after, _ := strings.Cut(c[0], "§")
		x, errs := env.Compile(before + after)
		if x != nil || len(errs) != 1 || errs[0].Offset != utf8.RuneCountInString(before) || !strings.Contains(errs[0].Message, c[1]) {
			t.Errorf("%.60s: got %v, want %q", c[0], errs, c[1])
		}
	}
}

func TestRealConditionsAreWithinTheLimits(t *testing.T) {
	env := largeEnv(t)
	f := frame(env, "user=10.1.0.1 ip=10.1.0.1 path=/api/v4/projects/7 agent=10.0.0.9")
	for _, source := range []string{
		`user in many && ip in many && user.startsWithAny(many) && user.glob(many)`,
		`user.lowerAscii() in many`,
		`path.split("/").exists(s, s == "v4")`,
		`!path.split("/").exists(s, s in many)`,
		`path.split("/")[2] == "v4"`,
		`path.split("/").filter(s, s != "").size() == 4`,
		`path.substring(1).trim().upperAscii().startsWith("API")`,
		`path.replace("/v4/", "/").indexOf("projects") > 0`,
		`bots.exists(b, agent.contains(b))`,
		`bots.exists(b, agent.endsWith(b))`,
		`path.matches(r"^/api/v[0-9]+/(projects|groups)/[^/]{1,255}(/.*)?$")`,
		`!agent.lowerAscii().matches("` + strings.Repeat("somebot|crawler|", 60) + `spider")`,
		`user + ":" + agent != string(size(path))`,
		`"%s:%s".format([user, agent]) != ""`,
		strings.Repeat(`path == "/other" || `, 500) + "true",
	} {
		if x, errs := env.Compile(source); errs != nil {
			t.Errorf("%.80s: %v", source, errs)
		} else if holds, err := x.Eval(f); !holds {
			t.Errorf("%.80s is false: %v", source, err)
		}
	}
}

func TestRunTimeCostLimit(t *testing.T) {
	env := largeEnv(t)
	f := frame(env, "agent="+strings.Repeat("a", longestValue))
	for _, source := range []string{`bots.exists(b, agent.contains(b))`, `agent.trim().matches("^b{1000}")`} {
		if _, err := compile(t, env, source).Eval(f); err == nil || !strings.Contains(err.Error(), "cost limit") {
			t.Errorf("%s: error %v", source, err)
		}
	}
}

// A matcher that backtracked would not finish.
func TestGlobOnTheLongestPath(t *testing.T) {
	env := newEnv(t, declarations())
	x := compile(t, env, `path.glob(["/**/a/**/a/**/a/**/a/**/b", "/*a*a*a*a*a*b", "/**/*{a,aa}*{a,aa}*{a,aa}*{a,aa}*b"])`)
	for _, unit := range []string{"a", "a/", "aaaaaaa/"} {
		if holds, _ := x.Eval(frame(env, "path=/"+strings.Repeat(unit, longestValue/len(unit)))); holds {
			t.Errorf("matched a run of %s", unit)
		}
	}
}

func FuzzCompile(f *testing.F) {
	for _, c := range faults[:len(faults)-1] {
		f.Add(strings.Replace(c[0], "§", "", 1), "/a/b")
	}
	g := newGenerator(1)
	for range 40 {
		f.Add(g.condition(2), g.path())
	}
	env := newEnv(f, declarations())
	f.Fuzz(func(t *testing.T, source, path string) {
		x, errs := env.Compile(source)
		for _, err := range errs {
			if err.Offset < 0 || err.Offset > utf8.RuneCountInString(source) || err.Message == "" {
				t.Errorf("error %+v", err)
			}
		}
		if (x == nil) == (errs == nil) {
			t.Fatalf("got %v and %v", x, errs)
		}
		if x != nil {
			request := frame(env, "")
			request.Values[slotPath] = path
			exprs := []*Expr{x, x, x, x, x}
			checkCandidates(t, NewIndex(exprs), exprs, request)
			if x.Why(request) == "" {
				t.Error("no reason")
			}
		}
	})
}
