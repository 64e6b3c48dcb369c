package cond

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// shapes are rule sets whose members differ in one number, with the path that each member matches.
var shapes = []struct{ name, source, path string }{
	{"equal", `method == "POST" && path == "/r%d"`, "/r%d"},
	{"prefix", `api && path.startsWith("/a/r%d/")`, "/a/r%d/x"},
	{"glob", `path.glob("/a/r%d/**")`, "/a/r%d/x"},
	{"segment", `path.glob("/a/*/r%d/**")`, "/a/v1/r%d/x"},
	{"either", `path in ["/r%d"] || path.glob("/s%[1]d{,.*}")`, "/s%d.json"},
	{"regexp", `path.matches("^/r%d/.*[0-9]")`, "/r%d/7"},
}

func ruleSet(tb testing.TB, env *Env, source string, n int) []*Expr {
	exprs := make([]*Expr, n)
	for i := range exprs {
		exprs[i] = compile(tb, env, fmt.Sprintf(source, i))
	}
	return exprs
}

func TestIndexTellsRulesApart(t *testing.T) {
	env := newEnv(t, declarations())
	for _, shape := range shapes {
		ix := NewIndex(ruleSet(t, env, shape.source, 200))
		if got := ix.Candidates(frame(env, "method=POST path="+fmt.Sprintf(shape.path, 123)), nil); !slices.Equal(got, []int32{123}) {
			t.Errorf("%s: candidates %v", shape.name, got)
		}
	}
}

func TestRepeatedSegmentIsTakenOnce(t *testing.T) {
	env := newEnv(t, declarations())
	ix := NewIndex(ruleSet(t, env, `path.glob("**/x/*%d")`, 50))
	if got := ix.Candidates(frame(env, "path="+strings.Repeat("/x", longestValue/2)), nil); len(got) != 50 || cap(got) > 200 {
		t.Errorf("%d candidates in room for %d", len(got), cap(got))
	}
}

// BenchmarkMatch spreads its requests evenly over all the rules.
func BenchmarkMatch(b *testing.B) {
	env := newEnv(b, declarations())
	for _, shape := range shapes {
		for _, n := range []int{10, 1000} {
			b.Run(fmt.Sprintf("%s/%d", shape.name, n), func(b *testing.B) {
				exprs := ruleSet(b, env, shape.source, n)
				ix, f, found := NewIndex(exprs), &Frame{}, []int32(nil)
				var paths [1024]string
				for i := range paths {
					paths[i] = fmt.Sprintf(shape.path, i*7919%n)
				}
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					f.Reset(env)
					f.Values[slotMethod], f.Values[slotPath] = "POST", paths[i%len(paths)]
					found = ix.Candidates(f, found[:0])
					for _, position := range found {
						if _, err := exprs[position].Eval(f); err != nil {
							b.Fatal(err)
						}
					}
				}
			})
		}
	}
}

func BenchmarkEval(b *testing.B) {
	env := newEnv(b, declarations())
	for _, c := range [][2]string{{"closures", `user in pilot && path.startsWith("/a")`}, {"interpreted", `user.lowerAscii() in pilot`}} {
		b.Run(c[0], func(b *testing.B) {
			x, f := compile(b, env, c[1]), frame(env, "user=ann path=/a")
			b.ReportAllocs()
			for b.Loop() {
				if holds, err := x.Eval(f); !holds {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkCompile(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				NewIndex(ruleSet(b, newEnv(b, declarations()), shapes[0].source, n))
			}
		})
	}
}

func BenchmarkCompileLongest(b *testing.B) {
	env := newEnv(b, declarations())
	source := strings.Repeat(`user==""||`, maxSource/10-1) + "true"
	for b.Loop() {
		compile(b, env, source)
	}
}
