package admin_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/weir/weir/internal/admin"
)

func TestClientAddresses(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/moved/api/controls":
			http.Redirect(w, r, "/api/controls", http.StatusFound)
		case "/page/api/controls":
			_, _ = fmt.Fprint(w, "<html>")
		default:
			_, _ = fmt.Fprintf(w, "%q", r.URL.Path+" "+r.Header.Get("Authorization"))
		}
	}))
	defer server.Close()
	call := func(address string) (got string, err error) {
		err = admin.Client{Address: address, Token: "sesame\n"}.Call(t.Context(), "controls", admin.Removal{}, &got)
		return got, err
	}
	hostPort := strings.TrimPrefix(server.URL, "http://")
	for address, mount := range map[string]string{hostPort: "", strings.TrimPrefix(hostPort, "127.0.0.1"): "", server.URL + "/": "", server.URL + "/weir/": "/weir", hostPort + "/weir": "/weir", hostPort + "/": ""} {
		if got, err := call(address); err != nil || got != mount+"/api/controls Bearer sesame" {
			t.Errorf("%s: got %q, %v", address, got, err)
		}
	}
	if _, err := call(server.URL + "/moved"); err == nil || !strings.Contains(err.Error(), "302") {
		t.Errorf("a change that was redirected gave %v", err)
	}
	if _, err := call(server.URL + "/page"); !errors.Is(err, admin.ErrUnconfirmed) {
		t.Errorf("another program's reply gave %v", err)
	}
}
