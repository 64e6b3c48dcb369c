package cond

import (
	"strings"
	"testing"
)

// Adding 0 sends the same expression through the interpreter, which must agree.
func TestInt(t *testing.T) {
	env := newEnv(t, declarations())
	const fails = -1
	for _, c := range []struct {
		source, user string
		want         int64
	}{
		{`7`, "", 7},
		{`int(user)`, "42", 42},
		{`int(user)`, "0", 0},
		{`int(user)`, "", fails},
		{`int(user)`, "s3cret", fails},
		{`int(user)`, "-5", fails},
		{`int(user)`, "99999999999999999999", fails},
		{`user == "" ? 1 : int(user)`, "", 1},
		{`user in pilot ? 0 : large ? 10 : 2`, "6", 10},
		{`user in pilot ? 0 : large ? 10 : 2`, "ann", 0},
		{`user in pilot ? 0 : large ? 10 : 2`, "s3cret", fails},
		{`size(user) / 4 + 1`, "12345678", 3},
		{`10 / int(user)`, "0", fails},
		{`int(user) * int(user)`, "9999999999", fails},
	} {
		for _, source := range []string{c.source, "(" + c.source + ") + 0"} {
			x, errs := env.CompileInt(source)
			if errs != nil {
				t.Fatal(source, errs)
			}
			var f Frame
			f.Reset(env)
			f.Values[slotUser] = c.user
			got, err := x.Int(&f)
			if (err != nil) != (c.want == fails) || got != max(c.want, 0) || err != nil && strings.Contains(err.Error(), "s3cret") {
				t.Errorf("%s with user %q = %d, %v; want %d", source, c.user, got, err, c.want)
			}
		}
	}
}

func TestCommonIntsDoNotAllocate(t *testing.T) {
	env := newEnv(t, declarations())
	x, _ := env.CompileInt(`user == "" ? 1 : int(user)`)
	var f Frame
	f.Reset(env)
	f.Values[slotUser] = "1234"
	if n := testing.AllocsPerRun(10, func() { _, _ = x.Int(&f) }); n > 0 {
		t.Errorf("%g allocations", n)
	}
}
