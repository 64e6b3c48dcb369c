package weirhttp_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/weirhttp"
)

// errands does what the path says: it panics, or sleeps for a duration, or answers with a status.
var errands = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	errand := r.URL.Path[1:]
	if status, err := strconv.Atoi(errand); err == nil {
		w.WriteHeader(status)
	} else if sleep, err := time.ParseDuration(errand); err == nil {
		time.Sleep(sleep)
	} else {
		panic(errand)
	}
})

func sendErrand(ctx context.Context, h http.Handler, errand string) (w *httptest.ResponseRecorder) {
	defer func() { _ = recover() }()
	w = httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/"+errand, nil))
	return w
}

func TestRequestsWaitForASeatOrAreShed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		engine := newEngine("seats: 1\nrules: [{name: rate, limit: 9/1h}, {name: slots, concurrency: 2}]", io.Discard)
		h := weirhttp.Middleware(engine, weirhttp.Options{})(errands)
		go sendErrand(t.Context(), h, "3s")
		synctest.Wait()
		shed := sendErrand(t.Context(), h, "200")
		wait, _ := strconv.Atoi(shed.Header().Get("Retry-After"))
		equal(t, shed.Code, 503)
		equal(t, shed.Header().Get("RateLimit"), "")
		equal(t, wait >= 1 && wait <= 4 && strings.Contains(shed.Body.String(), "too busy"), true)

		admitted := sendErrand(t.Context(), h, "200")
		equal(t, admitted.Code, 200)
		equal(t, strings.Contains(admitted.Header().Get("RateLimit"), `"rate";r=7;`), true)

		go sendErrand(t.Context(), h, "1s")
		synctest.Wait()
		ctx, leave := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, leave)
		equal(t, sendErrand(ctx, h, "200").Code, 503)
		sendErrand(t.Context(), h, "panic")
		s := engine.Stats().Seats.Levels[0]
		equal(t, [3]int{int(s.Admitted), s.InFlight, s.Queued}, [3]int{4, 0, 0})
	})
}

func TestStatusesSteerAnAdaptiveTotal(t *testing.T) {
	// AIMD at 2 seats goes up for a success and down for overload.
	for errand, want := range map[string]int{"200": 3, "302": 3, "503": 1, "504": 1, "404": 2, "429": 2, "500": 2, "101": 2, "panic": 2} {
		engine := newEngine("seats: {total: adaptive, algorithm: aimd, min: 1, initial: 2}", io.Discard)
		sendErrand(t.Context(), weirhttp.Middleware(engine, weirhttp.Options{})(errands), errand)
		if s := engine.Stats().Seats; s.Total != want || s.InFlight != 0 {
			t.Errorf("after %s: %d of %d seats in use, want 0 of %d", errand, s.InFlight, s.Total, want)
		}
	}
}

func TestOnlyLeavingBeforeALateAnswerIsOverload(t *testing.T) {
	for errand, want := range map[string]int{"late": 2, "early": 3, "streaming": 3} {
		synctest.Test(t, func(t *testing.T) {
			engine := newEngine("seats: {total: adaptive, algorithm: aimd, min: 1, initial: 2}", io.Discard)
			guard := weirhttp.Middleware(engine, weirhttp.Options{})
			sendErrand(t.Context(), guard(errands), "100ms")
			ctx, leave := context.WithTimeout(t.Context(), map[bool]time.Duration{true: time.Millisecond, false: time.Second}[errand == "early"])
			defer leave()
			sendErrand(ctx, guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if errand == "streaming" {
					w.WriteHeader(http.StatusOK)
				}
				<-r.Context().Done()
			})), errand)
			if got := engine.Stats().Seats.Total; got != want {
				t.Errorf("%s: the total is %d, want %d", errand, got, want)
			}
		})
	}
}
