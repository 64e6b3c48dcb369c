package api

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
)

const heldPolicy = `
rules:
  - {name: slot, concurrency: 1}
  - {name: tokens, action: chat, unit: tokens, limit: 1000/1m}
  - {name: paced, action: paced, limit: 1/1s, burst: 9, soft: 1}
`

func ticketOf(t *testing.T, w *httptest.ResponseRecorder) string {
	t.Helper()
	var reply struct{ Ticket string }
	if err := json.Unmarshal(w.Body.Bytes(), &reply); err != nil || reply.Ticket == "" {
		t.Fatalf("no ticket in %d %s", w.Code, w.Body)
	}
	return reply.Ticket
}

func wantReply(t *testing.T, w *httptest.ResponseRecorder, status int, text string) {
	t.Helper()
	if w.Code != status || !strings.Contains(w.Body.String(), text) {
		t.Errorf("got %d %s, want %d with %s", w.Code, w.Body, status, text)
	}
}

func TestTickets(t *testing.T) {
	h := newHandler(t, heldPolicy)
	ticket := ticketOf(t, post(h, `{"action": "chat", "cost": {"tokens": 900}}`))
	for _, s := range []struct {
		path string
		step
	}{
		{"finish", step{`{}`, 400, `has no \"ticket\"`}},
		{"finish", step{`{"ticket": "T", "status": 42}`, 400, "from 100 to 999"}},
		{"finish", step{`{"ticket": "T", "status": "200"}`, 400, "must be a number"}},
		{"finish", step{`{"ticket": "T", "cost": {"tokens": -1}}`, 400, "negative"}},
		{"finish", step{`{"ticket": "T", "costs": 1}`, 400, "did you mean"}},
		{"renew", step{`{"ticket": "T", "cost": 1}`, 400, "unknown field"}},
		{"finish", step{`{"ticket": "w1.made-up", "cost": {"tokens": 0}}`, 410, "unknown"}},
		{"finish", step{`{"ticket": "TAAAA", "cost": {"tokens": 0}}`, 410, "unknown"}},
		{"check", step{`{"action": "chat", "peek": true}`, 200, `"used":900`}},
		{"renew", step{`{"ticket": "T"}`, 204, ""}},
		{"finish", step{`{"ticket": "T", "cost": {"tokens": 812}, "status": 200, "aborted": null}`, 204, ""}},
		{"finish", step{`{"ticket": "T", "cost": {"tokens": 0}}`, 410, "settled"}},
		{"renew", step{`{"ticket": "T"}`, 410, "settled"}},
		{"check", step{`{"action": "chat", "peek": true}`, 200, `"used":812`}},
		{"check", step{`{"finish": "never"}`, 200, `"within_limits","degraded"`}},
		{"check", step{`{"finish": "ticket"}`, 200, `"lease_ms":30000`}},
		{"check", step{`{"finish": "later"}`, 400, "never"}},
		{"check", step{`{"wait_ms": 86400001}`, 400, "the largest wait is 86400000"}},
		{"check", step{`{"holder": "` + strings.Repeat("x", 257) + `"}`, 400, "the most is 256"}},
		{"check", step{`{"action": "paced", "cost": 3}`, 200, `"delay_ms":2000`}},
	} {
		wantReply(t, serve(h, http.MethodPost, "/v1/"+s.path, strings.NewReader(strings.Replace(s.body, `"T`, `"`+ticket, 1))), s.status, s.reply)
	}
	wantReply(t, serve(h, http.MethodPost, "/v1/finish", nil, "Origin", "https://example.com"), 403, "cross-origin")
}

// severed is the reply to a caller whose connection turns out to be broken.
type severed struct{ *httptest.ResponseRecorder }

func (severed) FlushError() error { return io.ErrClosedPipe }

func TestWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHandler(t, heldPolicy)
		wait := func(ctx context.Context, w http.ResponseWriter) {
			go h.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodPost, "/v1/check", strings.NewReader(`{"wait_ms": 600000}`)))
			synctest.Wait()
		}
		first := ticketOf(t, post(h, `{}`))
		began := time.Now()
		wantReply(t, post(h, `{"wait_ms": 1500}`), 429, "over_limit")
		if took := time.Since(began); took != 1500*time.Millisecond {
			t.Errorf("the wait took %s", took)
		}

		leaver, leave := context.WithCancel(t.Context())
		patient, drained := httptest.NewRecorder(), httptest.NewRecorder()
		wait(leaver, httptest.NewRecorder())
		wait(t.Context(), severed{httptest.NewRecorder()})
		wait(t.Context(), patient)
		wait(t.Context(), drained)
		leave()
		synctest.Wait()
		serve(h, http.MethodPost, "/v1/finish", strings.NewReader(fmt.Sprintf(`{"ticket": %q}`, first)))
		time.Sleep(100 * time.Millisecond)
		synctest.Wait()
		ticketOf(t, patient)

		h.Drain()
		synctest.Wait()
		wantReply(t, drained, 429, "retry_after_ms")
	})
}

func TestASlotIsNotGivenToACallerThatHasLeft(t *testing.T) {
	h, w := newHandler(t, heldPolicy), httptest.NewRecorder()
	gone, leave := context.WithCancel(t.Context())
	leave()
	h.ServeHTTP(w, httptest.NewRequestWithContext(gone, http.MethodPost, "/v1/check", strings.NewReader(`{}`)))
	wantReply(t, w, 408, "given back")
	ticketOf(t, post(h, `{}`))
}

func TestALeaseRunsOut(t *testing.T) {
	p := newHandler(t, heldPolicy).engine.Policy()
	synctest.Test(t, func(t *testing.T) {
		h := New(weir.New(p, weir.Options{}), func() bool { return true })
		body := fmt.Sprintf(`{"ticket": %q}`, ticketOf(t, post(h, `{}`)))
		time.Sleep(31 * time.Second)
		ticketOf(t, post(h, `{}`))
		wantReply(t, serve(h, http.MethodPost, "/v1/renew", strings.NewReader(body)), 409, "lost")
		wantReply(t, serve(h, http.MethodPost, "/v1/finish", strings.NewReader(body)), 204, "")
		wantReply(t, post(h, `{}`), 429, "over_limit")
	})
}
