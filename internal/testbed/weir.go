package testbed

import (
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
)

const anyPort = "127.0.0.1:0"

// Server is a running weir server.
type Server struct {
	*Process `json:"-"`
	// HTTP, GRPC, RESP and Admin are the bound addresses, as host:port.
	HTTP  string `json:"http"`
	GRPC  string `json:"grpc"`
	RESP  string `json:"resp"`
	Admin string `json:"admin"`
}

// Start runs weir with args, and does not wait for it. Unless args or env say
// otherwise, its ports are free ones and its log is JSON.
func Start(t testing.TB, env []string, args ...string) *Process {
	t.Helper()
	defaults := []string{"WEIR_HTTP=" + anyPort, "WEIR_GRPC=" + anyPort, "WEIR_ADMIN=" + anyPort, "WEIR_LOG_FORMAT=json"}
	return Run(t, append(defaults, env...), Binary(t), args...)
}

// Serve runs weir serve with args, and returns once it is serving.
func Serve(t testing.TB, args ...string) *Server {
	t.Helper()
	return Serving(Start(t, nil, append([]string{"serve"}, args...)...))
}

// Serving waits until a process made by Start is serving.
func Serving(p *Process) *Server {
	p.t.Helper()
	s := &Server{Process: p}
	if err := json.Unmarshal([]byte(p.Await(`"msg":"serving"`)), s); err != nil {
		p.t.Fatal(err)
	}
	return s
}

// Reply is an HTTP response, read to its end.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

// client keeps no connection, so that none outlives its server.
var client = &http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true}}

// Fetch makes one HTTP request. The header is given as pairs of name and value.
func Fetch(t testing.TB, method, url, body string, header ...string) Reply {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	for i := 0; i+1 < len(header); i += 2 {
		request.Header.Add(header[i], header[i+1])
	}
	response, err := client.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return Reply{response.StatusCode, response.Header, string(text)}
}

// Check posts body to /v1/check.
func (s *Server) Check(body string) Reply {
	s.t.Helper()
	return Fetch(s.t, http.MethodPost, "http://"+s.HTTP+"/v1/check", body)
}

// Metrics is the text of /metrics.
func (s *Server) Metrics() string {
	s.t.Helper()
	return Fetch(s.t, http.MethodGet, "http://"+s.Admin+"/metrics", "").Body
}

// Metric is the value of a series, which is written as /metrics writes it, with its labels sorted.
func (s *Server) Metric(series string) float64 {
	s.t.Helper()
	text := s.Metrics()
	for line := range strings.Lines(text) {
		if number, ok := strings.CutPrefix(line, series+" "); ok {
			value, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
			if err != nil {
				s.t.Fatal(err)
			}
			return value
		}
	}
	s.t.Fatalf("no series %s in:\n%s", series, text)
	return 0
}
