// Package demo is the policy and the made-up traffic of "weir demo".
package demo

import (
	"context"
	_ "embed"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/weir/weir"
)

// Policy has something of everything that the dashboard shows.
//
//go:embed weir.yaml
var Policy string

// Candidate is Policy with a lower limit on the API.
func Candidate() string { return strings.Replace(Policy, "limit: 20/1s", "limit: 12/1s", 1) }

const step = 50 * time.Millisecond

// crowd is one kind of caller.
type crowd struct {
	// Its requests a second swing about rate, by a share of it, over period seconds.
	rate, swing, period float64
	request             func() []weir.Attribute
}

var users = []string{"ann", "bob", "cho", "dev", "eli", "fay", "gus", "hal", "ida", "joe", "kim", "lou", "max", "nia", "oli", "pam"}

// someone picks the first users most often.
func someone() string { return users[int(math.Pow(rand.Float64(), 1.5)*float64(len(users)))] }

func get(path, user, plan string) []weir.Attribute {
	return weir.Attrs("method", "GET", "path", path, "user", user, "plan", plan, "ip", fmt.Sprint("192.0.2.", 1+rand.IntN(250)))
}

func from(ip, method, path string) func() []weir.Attribute {
	return func() []weir.Attribute { return weir.Attrs("method", method, "path", path, "ip", ip) }
}

var crowds = []crowd{
	{90, 0.3, 47, func() []weir.Attribute { return get("/", "", "") }},
	{130, 0.35, 31, func() []weir.Attribute { return get("/api/projects", someone(), "") }},
	{45, 0.4, 19, func() []weir.Attribute { return get("/api/pipelines", "ci-runner", "pro") }},
	{48, 0.7, 26, func() []weir.Attribute { return get("/api/issues", "sync-bot", "") }},
	{36, 0.7, 37, func() []weir.Attribute { return get("/api/search", someone(), "") }},
	{28, 0.5, 53, func() []weir.Attribute { return get("/v1/chat", someone(), "") }},
	{4, 0.2, 11, func() []weir.Attribute { return get("/login", "", "") }},
	{9, 0.5, 23, func() []weir.Attribute { return get(fmt.Sprintf("/archive/v%d.zip", 1+rand.IntN(3)), someone(), "") }},
	{4, 0.3, 13, func() []weir.Attribute { return get("/exports/all.csv", someone(), "") }},
	{24, 0.7, 41, from("203.0.113.7", "GET", "/pricing")},
	{4, 0.3, 17, from("198.51.100.23", "POST", "/login")},
	{3, 1, 29, from("198.51.100.99", "GET", "/wp-admin/setup.php")},
	{20, 0, 1, from("192.0.2.254", "GET", "/healthz")},
}

// Run asks engine about a few hundred requests a second, in this process, until ctx ends.
func Run(ctx context.Context, engine *weir.Engine) {
	var d weir.Decision
	owed, began := make([]float64, len(crowds)), time.Now()
	for last, ticks := began, time.Tick(step); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		// A machine that slept is not made to catch up.
		elapsed := min(time.Since(last), time.Second).Seconds()
		last = time.Now()
		for i, c := range crowds {
			wave := 1 + c.swing*math.Sin(2*math.Pi*last.Sub(began).Seconds()/c.period)
			for owed[i] += c.rate * wave * elapsed * (0.7 + 0.6*rand.Float64()); owed[i] >= 1; owed[i]-- {
				if engine.Decide(ctx, &weir.Request{Attributes: c.request()}, &d) == nil && d.Holds() {
					_ = d.Finish(ctx, weir.Result{Status: 200}) // The store is in memory.
				}
			}
		}
	}
}
