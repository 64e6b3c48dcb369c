// Package admin is what operators use: the dashboard, and the API behind it and
// behind "weir admin". No policy applies to it.
package admin

import (
	"context"
	"embed"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/activity"
	"github.com/weir/weir/store"
)

// Sources are what the admin port shows and changes.
type Sources struct {
	// Node names this server among the others, and Version is that of the program.
	Node, Version string
	Engine        *weir.Engine
	// Stats is the engine's, with those of any other judge added.
	Stats    func() weir.Stats
	Activity *activity.Tracker
	Store    func() StoreHealth
	// Fleet is where nodes tell of themselves. It is nil if the store is not shared.
	Fleet store.Records
	// Tables are shown on the dashboard as they are. One that returns nil is left out.
	Tables []func() *Table
	Logger *slog.Logger
}

// Admin keeps the dashboard's history, and answers on the admin port.
type Admin struct {
	Sources
	history history
	fleet   fleet
}

// New returns an Admin, whose Run the caller must call.
func New(s Sources) *Admin {
	a := &Admin{Sources: s, fleet: newFleet()}
	a.history.add(time.Now(), s.Stats())
	return a
}

// Run records the counters each second, and tells the fleet of this node, until ctx ends.
func (a *Admin) Run(ctx context.Context) {
	a.announce(ctx)
	defer a.leave(context.WithoutCancel(ctx))
	for n, ticks := 1, time.Tick(time.Second); ; n++ {
		select {
		case <-ticks:
			if a.history.add(time.Now(), a.Stats()); n%announceEvery == 0 {
				a.announce(ctx)
			}
		case <-ctx.Done():
			return
		}
	}
}

//go:embed ui
var embedded embed.FS

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// Handler serves the dashboard, the API and metrics. If authorized is nil there is
// no token, and only requests that name a loopback host are answered. The page's
// own files and metrics need no token: they hold no key, and change nothing.
func (a *Admin) Handler(authorized func(*http.Request) bool, metrics http.Handler) http.Handler {
	files, _ := fs.Sub(embedded, "ui") // The name is valid.
	mux, api, origins := http.NewServeMux(), a.api(), http.NewCrossOriginProtection()
	mux.Handle("/", http.FileServerFS(files))
	mux.Handle("GET /metrics", metrics)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentPolicy)
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Referrer-Policy", "no-referrer")
		h.Set("Cache-Control", "no-store")
		switch {
		case authorized == nil && !Loopback(r.Host):
			// A page whose DNS name was pointed at this machine still sends that name.
			fail(w, http.StatusForbidden, "without --admin-token, this port answers only to localhost or a loopback address")
		case origins.Check(r) != nil:
			fail(w, http.StatusForbidden, "requests from another site's page are refused")
		case !strings.HasPrefix(r.URL.Path, "/api/"):
			mux.ServeHTTP(w, r)
		case authorized != nil && !authorized(r):
			h.Set("WWW-Authenticate", `Bearer realm="weir admin"`)
			fail(w, http.StatusUnauthorized, "this server needs its --admin-token, as Authorization: Bearer TOKEN")
		default:
			api.ServeHTTP(w, r)
		}
	})
}

// Loopback reports whether a host, with or without a port, can only be this machine.
func Loopback(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	ip, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}
