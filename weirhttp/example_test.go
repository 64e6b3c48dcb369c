package weirhttp_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/weirhttp"
)

func ExampleMiddleware() {
	p, err := policy.Parse("weir.yaml", []byte("rules: [{name: everyone, by: [ip], limit: 2/1m}]"))
	if err != nil {
		log.Fatal(err)
	}
	app := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") })
	handler := weirhttp.Middleware(weir.New(p, weir.Options{}), weirhttp.Options{})(app)

	for range 3 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest("GET", "/", nil))
		fmt.Println(w.Code, w.Header().Get("Content-Type"))
	}
	// Output:
	// 200 text/plain; charset=utf-8
	// 200 text/plain; charset=utf-8
	// 429 application/problem+json
}

// A handler checks an action once it has authorised the user, and renders its own refusal.
func ExampleCheck() {
	p, err := policy.Parse("weir.yaml", []byte(`
attributes: {user: {}}
rules: [{name: exports, action: export, by: [user], limit: 1/1h}]`))
	if err != nil {
		log.Fatal(err)
	}
	limit := weirhttp.Middleware(weir.New(p, weir.Options{}), weirhttp.Options{
		Authenticate: func(*http.Request) []weir.Attribute { return weir.Attrs("user", "ann") },
	})
	handler := limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch d, err := weirhttp.Check(r, weir.Request{Action: "export"}); {
		case err != nil:
			http.Error(w, "bad request", http.StatusBadRequest)
		case !d.Allowed:
			http.Redirect(w, r, "/?alert=too-many-exports", http.StatusSeeOther)
		default:
			http.Redirect(w, r, "/export.csv", http.StatusSeeOther)
		}
	}))

	for range 2 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest("POST", "/exports", nil))
		fmt.Println(w.Header().Get("Location"))
	}
	// Output:
	// /export.csv
	// /?alert=too-many-exports
}
