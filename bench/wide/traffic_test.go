package wide_test

import (
	"cmp"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

type spread int

const (
	uniform spread = iota
	zipf
	allNew
)

// call is one request, which each door puts in its own words.
type call struct {
	// who is a user's name, or a bearer token.
	who, path, item string
}

const plan = "pro"

// traffic makes up a row's calls.
type traffic struct {
	row
	random *rand.Rand
	zipf   *rand.Zipf
	made   int
	expiry int64
	// header and attribute are the names under which who is sent.
	header, attribute string
}

func newTraffic(r row) *traffic {
	r.keys = cmp.Or(r.keys, 10_000)
	t := &traffic{row: r, random: rand.New(rand.NewPCG(7, 11)), header: "X-User", attribute: "user", expiry: time.Now().Add(time.Hour).Unix()}
	t.zipf = rand.NewZipf(t.random, 1.1, 1, uint64(r.keys-1))
	if r.jwt {
		t.header, t.attribute = "Authorization", "authorization"
	}
	return t
}

func (t *traffic) next(n int) []call {
	calls := make([]call, n)
	for i := range calls {
		switch t.made++; t.spread {
		case uniform:
			calls[i] = t.from(t.random.IntN(t.keys))
		case zipf:
			calls[i] = t.from(int(t.zipf.Uint64()))
		case allNew:
			calls[i] = t.from(t.keys + t.made)
		}
	}
	return calls
}

// from keeps a user to one path, so that more rules do not mean more tallies.
func (t *traffic) from(user int) call {
	c := call{who: "user-" + strconv.Itoa(user), path: "/api/r0/items", item: "0"}
	if t.routes > 0 {
		c.path = "/api/r" + strconv.Itoa(user%t.routes) + "/items"
	}
	if t.items > 0 {
		c.item = strconv.Itoa(t.random.IntN(t.items))
	}
	if t.jwt {
		claims := jwt.MapClaims{"iss": "bench", "aud": "bench", "sub": c.who, "exp": t.expiry}
		token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(jwtSecret))
		if err != nil {
			panic(err)
		}
		c.who = "Bearer " + token
	}
	return c
}

// pairs are the names and values of c's attributes.
func (t *traffic) pairs(c *call) []string {
	return []string{t.attribute, c.who, "path", c.path, "plan", plan, "item", c.item}
}
