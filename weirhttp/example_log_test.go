package weirhttp_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/weirhttp"
)

// The application's request log is outermost, so that it has refused requests too.
func ExampleOptions_requestLog() {
	p, _ := policy.Parse("weir.yaml", []byte(`
rules:
  - {name: everyone, by: [ip], limit: 2/1h}
  - {name: trial, by: [ip], limit: [1/1h, 5/1d], mode: shadow}`))

	type notesKey struct{}
	limited := weirhttp.Middleware(weir.New(p, weir.Options{}), weirhttp.Options{
		Observe: func(r *http.Request, d *weir.Decision) {
			notes := r.Context().Value(notesKey{}).(*[]string)
			*notes = append(*notes, d.Summary()) // or d.LogValue(), for log/slog
		},
	})(http.NotFoundHandler())

	logged := func(w http.ResponseWriter, r *http.Request) {
		var notes []string
		limited.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), notesKey{}, &notes)))
		fmt.Println(r.URL.Path, notes)
	}
	for range 3 {
		logged(httptest.NewRecorder(), httptest.NewRequest("GET", "/x", nil))
	}
	// Output:
	// /x [within_limits: everyone=allowed trial=allowed]
	// /x [within_limits: everyone=allowed trial=would_refuse]
	// /x [over_limit everyone: everyone=refused trial=would_refuse]
}
