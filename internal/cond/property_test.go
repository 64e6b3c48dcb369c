package cond

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/ext"
	"github.com/bmatcuk/doublestar/v4"

	"github.com/weir/weir/internal/cidr"
)

// generator draws from small alphabets, so that conditions and requests often meet.
type generator struct{ *rand.Rand }

func newGenerator(seed uint64) generator { return generator{rand.New(rand.NewPCG(seed, 0))} }

func (g generator) pick(among ...string) string { return among[g.IntN(len(among))] }

func (g generator) join(most int, among ...string) string {
	var s strings.Builder
	for range g.IntN(most + 1) {
		s.WriteString(g.pick(among...))
	}
	return s.String()
}

func (g generator) path() string { return g.join(4, "/a", "/b", "/", "a", "b") }
func (g generator) user() string { return g.pick("", "ann", "ANN", "3", "7") }

func (g generator) glob() string {
	return g.join(4, "/a", "/b", "/*", "/**", "**", "/", "a", "*", "?", "[ab]", "[!a]", `\a`)
}

func (g generator) regexp() string {
	return g.pick("^", "^", "", "(?m)^", "(?i)^") + g.join(4, "/a", "/b", "/A", "a?", "b*", ".", "(a|b)", "|", "$", "^")
}

func (g generator) request(env *Env) *Frame {
	return frame(env, fmt.Sprintf("method=%s path=%s user=%s agent=%s ip=%s",
		g.pick("GET", "POST"), g.path(), g.user(), g.user(), g.pick("", "10.0.0.1", "192.0.2.7", "2001:db8::1", "2001:db8::2")))
}

func (g generator) condition(depth int) string {
	if depth == 0 {
		return g.leaf()
	}
	a, b := g.condition(g.IntN(depth)), g.condition(depth-1)
	return fmt.Sprintf(g.pick("(%s && %s)", "(%s && %s)", "(%s && %s)", "(%s || %s)", "(%s || %s)", "(!(%s) && %s)", "!(%s || %s)", "((%s) == (%s))", "(%s ? %s : api)"), a, b)
}

func (g generator) leaf() string {
	path := g.pick("path", "path", "path", "path", "path.lowerAscii()", "path.substring(2)")
	user := g.pick("user", "user", "agent", "user.lowerAscii()", "string(int(user))", "dyn(user)")
	return g.pick(
		g.pick("true", "false", "api", "web", "large", "user == agent", "user != agent", "size(path) > 3", `method == "GET"`),
		fmt.Sprintf("%s %s %q", path, g.pick("==", "==", "!="), g.path()),
		fmt.Sprintf("%q %s %s", g.user(), g.pick("==", "!="), user),
		fmt.Sprintf("%s.%s(%q)", path, g.pick("startsWith", "startsWith", "endsWith", "contains"), g.path()),
		fmt.Sprintf("%s.matches(%q)", path, g.regexp()),
		fmt.Sprintf("%s.glob(%q)", path, g.glob()),
		fmt.Sprintf("%s.glob(%s)", path, g.pick("routes", fmt.Sprintf("[%q, %q]", g.glob(), g.glob()), `"/{a,b/{a,?}}{,/b}"`)),
		fmt.Sprintf("%s.startsWithAny(%s)", path, g.pick("dirs", "nobody", fmt.Sprintf("dirs + [%q, %q]", g.path(), g.path()))),
		fmt.Sprintf("%s in %s", user, g.pick("pilot", "nobody", `["3", ""]`, `pilot + ["7"]`, `[agent, "3"]`)),
		fmt.Sprintf("pilot.exists(p, %s)", g.pick("p == user", "p in pilot && large", `p.glob("a*") && api`)),
		g.pick("ip.inRange(office)", `ip.inRange("2001:db8::/32")`, `ip == "10.0.0.1"`, `ip in ["10.0.0.1", "192.0.2.7"]`),
	)
}

// plainCEL is the reference: cel-go alone, with the helpers as loops.
func plainCEL(t *testing.T, d Declarations) func(source string) func(*Frame) ref.Val {
	options := []cel.EnvOption{ext.Strings()}
	for name, test := range map[string]func(s, against string) bool{
		startsWithAny: strings.HasPrefix,
		glob:          func(s, pattern string) bool { return doublestar.MatchUnvalidated(pattern, s) },
		inRange: func(s, text string) bool {
			p, _ := cidr.Parse(text)
			addr, _ := netip.ParseAddr(s)
			return p.Contains(addr)
		},
	} {
		options = append(options, cel.Function(name, cel.MemberOverload(name, []*cel.Type{cel.StringType, cel.DynType}, cel.BoolType,
			cel.BinaryBinding(func(s, against ref.Val) ref.Val {
				entries := []string{fmt.Sprint(against)}
				if all, err := against.ConvertToNative(stringsType); err == nil {
					entries = all.([]string)
				}
				return types.Bool(slices.ContainsFunc(entries, func(entry string) bool { return test(fmt.Sprint(s), entry) }))
			}))))
	}
	env := must(cel.NewEnv(options...))
	facts := map[string]func(*Frame) ref.Val{}
	plan := func(source string) func(*Frame) ref.Val {
		parsed, issues := env.Parse(source)
		if issues.Err() != nil {
			t.Fatal(issues)
		}
		program, err := env.Program(parsed)
		if err != nil {
			t.Fatal(err)
		}
		return func(f *Frame) ref.Val {
			variables := map[string]any{}
			for slot, name := range d.Attributes {
				variables[name] = f.Values[slot]
			}
			for name, values := range d.Lists {
				variables[name] = values
			}
			for name, eval := range facts {
				variables[name] = func() ref.Val { return eval(f) }
			}
			value, _, _ := program.Eval(variables)
			return value
		}
	}
	for name, source := range d.Facts {
		facts[name] = plan(source)
	}
	return plan
}

var stringsType = reflect.TypeFor[[]string]()

func TestAgreesWithPlainCEL(t *testing.T) {
	g, env, plain := newGenerator(2), newEnv(t, declarations()), plainCEL(t, declarations())
	seen := map[string]int{}
	for range rounds {
		source := g.condition(g.IntN(4))
		x, reference := compile(t, env, source), plain(source)
		for range 15 {
			f := g.request(env)
			want := "error"
			if holds, ok := reference(f).(types.Bool); ok {
				want = fmt.Sprint(bool(holds))
			}
			if got := result(x.Eval(f)); got != want {
				t.Fatalf("%s on %q = %s, want %s", source, f.Values, got, want)
			}
			seen[want]++
		}
	}
	if min(seen["true"], seen["false"], seen["error"]) < rounds/2 {
		t.Errorf("the results are too alike to show much: %v", seen)
	}
}

const rounds = 1000

// checkCandidates returns how many conditions the index spared.
func checkCandidates(t *testing.T, ix *Index, exprs []*Expr, f *Frame) int {
	t.Helper()
	const earlier = 1 << 30
	found := ix.Candidates(f, []int32{earlier})
	if found[0] != earlier || !slices.IsSorted(found[1:]) || len(slices.Compact(slices.Clone(found))) != len(found) {
		t.Fatalf("candidates %v", found)
	}
	for i, x := range exprs {
		if _, ok := slices.BinarySearch(found[1:], int32(i)); ok {
			if got := result(x.Eval(f)); ix.Exact() && got != "true" {
				t.Fatalf("an exact index found %s, which is %s on %q", x, got, f.Values)
			}
			continue
		}
		if got := result(x.Eval(f)); got != "false" {
			t.Fatalf("missed %s, which is %s on %q", x, got, f.Values)
		}
	}
	return len(exprs) - len(found[1:])
}

func TestCandidatesNeverMiss(t *testing.T) {
	g, env := newGenerator(3), newEnv(t, declarations())
	pool := []*Expr{nil}
	for range rounds {
		pool = append(pool, compile(t, env, g.condition(g.IntN(3))), compile(t, env, fmt.Sprintf("path.glob(%q)", g.glob())))
	}
	spared := 0
	for range rounds / 5 {
		exprs := make([]*Expr, g.IntN(200))
		for i := range exprs {
			exprs[i] = pool[g.IntN(len(pool))]
		}
		ix := NewIndex(exprs)
		for range 40 {
			spared += checkCandidates(t, ix, exprs, g.request(env))
		}
	}
	if spared < 100*rounds {
		t.Errorf("the index spared only %d evaluations", spared)
	}
}

func TestDiagramsAgreeWithEval(t *testing.T) {
	g, env := newGenerator(4), newEnv(t, declarations())
	pool := []*Expr{nil}
	for len(pool) < rounds/5 {
		if x := compile(t, env, g.condition(g.IntN(3))); NewIndex([]*Expr{x}).Exact() {
			pool = append(pool, x)
		}
	}
	drawn := 0
	for range rounds / 5 {
		exprs := make([]*Expr, 1+g.IntN(12))
		for i := range exprs {
			exprs[i] = pool[g.IntN(len(pool))]
		}
		ix := NewIndex(exprs)
		if ix.Exact() {
			drawn++
		}
		for range 40 {
			checkCandidates(t, ix, exprs, g.request(env))
		}
	}
	if drawn < rounds/10 {
		t.Errorf("only %d sets had a diagram", drawn)
	}
}

func TestIgnoringCaseIsIndexedAndForeseen(t *testing.T) {
	d := declarations()
	d.Path, d.AnyCase = "path", true
	g, matters := newGenerator(5), 0
	capitalise := func(text string) string {
		return strings.NewReplacer("/a", g.pick("/a", "/A"), "/b", g.pick("/b", "/B")).Replace(text)
	}
	for range rounds / 10 {
		env, exprs := newEnv(t, d), make([]*Expr, 1+g.IntN(12))
		for i := range exprs {
			for exprs[i] == nil { // A prefix without its slash is refused.
				exprs[i], _ = env.Compile(capitalise(g.condition(g.IntN(3))))
			}
		}
		env.IndexCases()
		ix := NewIndex(exprs)
		for range 40 {
			f := g.request(env)
			lower := f.Values[slotPath]
			f.Values[slotPath] = capitalise(lower)
			results := func() (all []string) {
				for _, x := range exprs {
					all = append(all, result(x.Eval(f)))
				}
				return all
			}
			foreseen, exact := env.CaseMatters(f, lower), results()
			f.IgnoreCase(lower)
			checkCandidates(t, ix, exprs, f)
			if !slices.Equal(results(), exact) {
				if matters++; !foreseen {
					t.Fatalf("letter case matters to %q on %q", exprs, f.Values)
				}
			}
		}
	}
	if matters < rounds/10 {
		t.Errorf("letter case mattered only %d times", matters)
	}
}
