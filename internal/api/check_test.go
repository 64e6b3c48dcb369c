package api

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/weir/weir"
)

const fullBody = `{"action": "chat", "peek": true, "attributes": {"user": "\u00e9\n", "plan": null}, "cost": {"tokens": 9e2},
	"request": {"method": "GET", "uri": "/x", "host": "h", "peer": "192.0.2.1", "headers": {"a": "1", "B": ["2", "3"], "A": "4"}}}`

// FuzzDecode checks that whatever is accepted means what encoding/json reads in
// it, with nothing left over from the body before.
func FuzzDecode(f *testing.F) {
	f.Add(fullBody)
	f.Add(`{"cost": 3, "request": {}}`)
	for body := range badBodies {
		if len(body) < 200 {
			f.Add(body)
		}
	}
	f.Fuzz(func(t *testing.T, body string) {
		var d checkDecoder
		if err := d.decode(bytes.NewBufferString(fullBody)); err != nil {
			t.Fatal(err)
		}
		if d.decode(bytes.NewBufferString(body)) != nil {
			return
		}
		var want struct {
			Action     string
			Peek       bool
			Attributes map[string]*string
			Cost       any
			Request    *struct {
				Method, URI, Peer string
				Headers           map[string]any
			}
		}
		if err := json.Unmarshal([]byte(strings.TrimPrefix(body, "\ufeff")), &want); err != nil || !utf8.ValidString(body) {
			t.Fatalf("accepted, but: %v", err)
		}
		got := d.request
		maps.DeleteFunc(want.Attributes, func(_ string, value *string) bool { return value == nil })
		if got.Action != want.Action || got.Peek != want.Peek || len(got.Attributes) != len(want.Attributes) || (got.HTTP == nil) != (want.Request == nil) {
			t.Fatalf("got %+v, want %+v", got, want)
		}
		for _, a := range got.Attributes {
			if value := want.Attributes[a.Name]; value == nil || *value != a.Value {
				t.Fatalf("got attribute %q", a)
			}
		}
		compareCosts(t, got.Costs, want.Cost)
		if r := want.Request; r != nil {
			if got.HTTP.Method != r.Method || got.HTTP.URI != r.URI || got.HTTP.Peer != r.Peer {
				t.Fatalf("got %+v, want %+v", got.HTTP, r)
			}
			compareHeaders(t, got.HTTP.Header, r.Headers)
		}
	})
}

func compareCosts(t *testing.T, costs []weir.Cost, cost any) {
	t.Helper()
	want, perUnit := cost.(map[string]any)
	if !perUnit {
		want = map[string]any{"": cost}
	}
	maps.DeleteFunc(want, func(_ string, amount any) bool { return amount == nil })
	got := map[string]any{}
	for _, c := range costs {
		got[c.Unit] = float64(c.Amount)
	}
	if !maps.Equal(got, want) {
		t.Fatalf("got costs %v, want %v", got, want)
	}
}

func compareHeaders(t *testing.T, got http.Header, headers map[string]any) {
	t.Helper()
	want := http.Header{}
	for name, value := range headers {
		lines, isList := value.([]any)
		if !isList && value != nil {
			lines = []any{value}
		}
		for _, line := range lines {
			want.Add(name, line.(string))
		}
	}
	// A map has forgotten the order of names that differ only in case.
	if !maps.EqualFunc(got, want, func(a, b []string) bool {
		return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
	}) {
		t.Fatalf("got headers %v, want %v", got, want)
	}
}
