package credential

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"
)

const (
	fetchTimeout = 5 * time.Second
	maxSetBytes  = 1 << 20
	// A set in use is fetched this often, and a doubted one at most this often.
	routineInterval, urgentInterval = 5 * time.Minute, 5 * time.Second
)

// Remote is a key set behind a URL. Use refreshes it in the background, so no
// request waits for it and an idle one needs no closing. After a failed fetch the
// last keys stay.
type Remote struct {
	url  *url.URL
	log  *slog.Logger
	keys atomic.Pointer[[]Key]
	// fetched is when the last fetch began, in Unix nanoseconds.
	fetched  atomic.Int64
	failures atomic.Uint64
}

// NewRemote waits for the first fetch, as without keys every caller is anonymous.
func NewRemote(u *url.URL, log *slog.Logger, now time.Time) *Remote {
	r := &Remote{url: u, log: log}
	r.keys.Store(new([]Key))
	r.fetched.Store(now.UnixNano())
	r.refresh()
	return r
}

// Failures counts the fetches that gave no keys.
func (r *Remote) Failures() uint64 { return r.failures.Load() }

// refreshAfter starts a fetch if the last is older than age.
func (r *Remote) refreshAfter(age time.Duration, at time.Time) {
	now, last := at.UnixNano(), r.fetched.Load()
	if time.Duration(now-last) >= age && r.fetched.CompareAndSwap(last, now) {
		go r.refresh()
	}
}

func (r *Remote) refresh() {
	keys, err := r.fetch()
	if err != nil {
		r.failures.Add(1)
		r.log.Error("cannot fetch the signing keys; a token signed with an unknown one is anonymous", "url", r.url.Redacted(), "error", err)
		return
	}
	r.keys.Store(&keys)
}

func (r *Remote) fetch() ([]Key, error) {
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.url.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("status %d", response.StatusCode)
	}
	text, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxSetBytes))
	if err != nil {
		return nil, err
	}
	return ParseJWKS(text)
}
