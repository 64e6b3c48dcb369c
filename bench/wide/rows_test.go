package wide_test

import (
	"fmt"
	"strings"
)

// row is one policy under one kind of traffic. Each differs from the first in one way.
type row struct {
	name string
	// rules are the entries of the policy's rules, and top is its other keys.
	rules, top string
	// files lie beside the policy.
	files map[string]func() string
	// work is the tallies that a call charges, and its finish, if that is more than one.
	work float64

	// keys is the number of users, 10,000 if unset. Each has called before, unless the spread is allNew.
	keys   int
	spread spread
	// routes and items are the number of paths, and of values of the attribute item.
	routes, items int

	jwt, candidate, seats bool
	// finishes says that a call holds something, and refused that every call is refused.
	finishes, refused bool
	// clients and throttle say that the thin clients, and CL.THROTTLE, are timed too.
	clients, throttle bool
}

const (
	// roomy is a limit that no key reaches, and that outlasts the run.
	roomy     = "limit: 1B/1d"
	tokenCost = 812
	jwtSecret = "a secret that only this benchmark uses"
)

func rule(keys string) string {
	return "  - {name: main, by: [user], if_missing: refuse, " + keys + "}\n"
}

// numbered repeats format, with %[1]d counting from 0.
func numbered(n int, format string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

// routed gives each of n paths a rule.
func routed(n int) string {
	return numbered(n, `  - {name: r%[1]d, when: 'path.startsWith("/api/r%[1]d/")', by: [user], `+roomy+"}\n")
}

const (
	issuer    = "jwt: [{issuer: bench, audience: bench, secret_file: secret}]\n"
	listFile  = "lists: {partners: {file: list.txt}}\n"
	tableFile = "tables: {plans: {file: plans.csv, key: user}}\n"
	fromTable = roomy + ", limit_from: {table: plans, column: daily}"
)

var secretFile = map[string]func() string{"secret": func() string { return jwtSecret }}

func listOf(n int) string  { return numbered(n, "user-%d\n") }
func tableOf(n int) string { return "user,daily\n" + numbered(n, "user-%d,2000000000\n") }

var rows = []row{
	{name: "fixed_window", rules: rule(roomy), clients: true},
	{name: "token_bucket", rules: rule("limit: 1000/1d, burst: 1m"), throttle: true},
	{name: "sliding_window", rules: rule(roomy + ", algorithm: sliding_window")},
	{name: "sliding_log", rules: rule("limit: 10k/1d, algorithm: sliding_log")},
	{name: "three_limits", rules: rule("limit: [1B/1h, 2B/1d, 3B/1w]"), work: 3},
	{name: "refused", rules: rule("limit: 1/1d"), refused: true, clients: true},
	{name: "refused_flood", rules: rule("limit: 1/1d"), refused: true, keys: 10},
	{name: "shadow", rules: rule(roomy) + "  - {name: trial, by: [user], limit: 1/1d, mode: shadow}\n", work: 2},
	{name: "candidate", rules: rule(roomy), candidate: true, work: 2},
	{name: "overrides_100", rules: rule(roomy + ", overrides: [" +
		numbered(99, `{when: 'plan == "plan-%d"', limit: 1}, `) + `{when: 'plan == "pro"', limit: 2B}]`)},
	{name: "list_100k", rules: rule(roomy + ", when: user in partners"), top: listFile,
		files: map[string]func() string{"list.txt": func() string { return listOf(100_000) }}},
	{name: "limit_from_100k", rules: rule(fromTable), top: tableFile,
		files: map[string]func() string{"plans.csv": func() string { return tableOf(100_000) }}},
	{name: "jwt", rules: rule(roomy), top: issuer, files: secretFile, jwt: true},
	{name: "jwt_all_new", rules: rule(roomy), top: issuer, files: secretFile, jwt: true, spread: allNew},
	{name: "ticket", rules: rule("limit: 1000B/1d, unit: tokens, cost: 900"), finishes: true, work: 2, clients: true},
	{name: "outcome", rules: rule("limit: 1000/1d, count_on: 401, ban: 1h"), finishes: true, work: 3},
	{name: "banned", rules: rule("limit: 0, ban: 1h"), refused: true},
	{name: "distinct", rules: rule("limit: 100/1d, distinct: item"), items: 10},
	{name: "distinct_50k", rules: rule("limit: 100k/1d, distinct: item"), keys: 10, items: 50_000},
	{name: "concurrency", rules: rule("concurrency: 100"), finishes: true, work: 2},
	{name: "seats", rules: rule(roomy), top: "seats: {total: 100, by: [user], levels: [{name: all, shares: 1}]}\n", seats: true},

	{name: "rules_10", rules: routed(10), routes: 10},
	{name: "rules_1000", rules: routed(1000), routes: 1000},
	{name: "rules_20_matching", rules: numbered(20, "  - {name: r%d, by: [user], "+roomy+"}\n"), work: 20},

	{name: "keys_10", rules: rule(roomy), keys: 10},
	{name: "keys_1m", rules: rule(roomy), keys: 1_000_000},
	{name: "keys_10m", rules: rule(roomy), keys: 10_000_000},
	{name: "keys_zipf", rules: rule(roomy), keys: 100_000, spread: zipf},
	{name: "keys_all_new", rules: rule(roomy), spread: allNew},
}

func (r row) policy() string {
	user := "{header: X-User, trusted: true}"
	if r.jwt {
		user = "{jwt: sub}"
	}
	return "attributes:\n  user: " + user + "\n  plan: {header: X-Plan, trusted: true}\n  item: {header: X-Item, trusted: true}\n" +
		r.top + "rules:\n" + r.rules
}
