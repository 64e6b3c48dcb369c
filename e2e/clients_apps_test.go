package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/goccy/go-yaml"

	"github.com/weir/weir/internal/testbed"
)

const clientToken = "s3cret"

// clientCases is clients/cases.yaml, which explains its own form.
type clientCases struct {
	Policy string
	Cases  map[string][]clientStep
}

type clientStep struct {
	Send, From, Body string
	Headers          []string
	Pad, Status      int
	JSON             map[string]any
	Sets             map[string]string
	Used             string
	Again            bool
	Takes            time.Duration
}

func readClientCases(t *testing.T) (c clientCases) {
	t.Helper()
	if err := yaml.UnmarshalWithOptions(must(os.ReadFile("../clients/cases.yaml")), &c, yaml.Strict()); err != nil {
		t.Fatal(err)
	}
	return c
}

func serveClients(t *testing.T, args ...string) *testbed.Server {
	t.Helper()
	env := []string{"BYPASS_SECRET=0123456789abcdef0123456789abcdef", "WEIR_TOKEN=" + clientToken}
	args = append([]string{"serve", "--policy", testbed.Policy(t, readClientCases(t).Policy)}, args...)
	return testbed.Serving(testbed.Start(t, env, args...))
}

// clientApp is a running application that uses one of the installed clients.
type clientApp struct {
	*testbed.Process
	name, address string
}

var clientCommands = []struct{ name, source, command string }{
	{"express", "node/test/app.js", "node ../clients/node/test/app.js"},
	{"starlette", "python/test/starlette_app.py", "uvicorn starlette_app:app --port 0 --no-access-log --timeout-graceful-shutdown 1 --h11-max-incomplete-event-size 100000"},
	{"flask", "python/test/flask_app.py", "gunicorn flask_app:app --bind 127.0.0.1:0 --preload --threads 8 --graceful-timeout 1 --limit-request-field_size 100000"},
	{"rack", "ruby/test/config.ru", "puma --bind tcp://127.0.0.1:0 --environment production --threads 8 ../clients/ruby/test/config.ru"},
}

// startClientApps starts all four, with options laid over the clients' patient defaults.
func startClientApps(t *testing.T, url string, options map[string]any) (apps []clientApp) {
	t.Helper()
	const installed = "../.tools/clients/" // by scripts/clients
	config := map[string]any{"url": url, "token": clientToken + "\r\n", "timeout": testbed.Patience.Seconds()}
	maps.Copy(config, options)
	deadProxy := "http://" + testbed.FreeAddress(t)
	env := []string{
		"APP_CONFIG=" + string(must(json.Marshal(config))),
		"NODE_PATH=" + installed + "node/node_modules", "GEM_HOME=" + must(filepath.Abs(installed+"gems")),
		"PYTHONPATH=../clients/python/test", "PYTHONDONTWRITEBYTECODE=1",
		"http_proxy=" + deadProxy, "https_proxy=" + deadProxy, "no_proxy=", "NO_PROXY=", "NODE_USE_ENV_PROXY=1",
	}
	for _, c := range clientCommands {
		words := strings.Fields(c.command)
		program := testbed.Need(t, installed+"bin/"+words[0])
		// A change to these must void cached results.
		_, _ = must(os.Stat(filepath.Join("../clients", c.source))), must(os.ReadDir(installed+"dist"))
		apps = append(apps, clientApp{Process: testbed.Run(t, env, program, words[1:]...), name: c.name})
	}
	for i := range apps {
		apps[i].address = regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(apps[i].Await("http://127.0.0.1:"))
	}
	return apps
}

// stopClientApps is to be deferred: killed, Gunicorn would leave its worker behind.
func stopClientApps(apps []clientApp) {
	for _, app := range apps {
		app.Signal(syscall.SIGTERM)
	}
	for _, app := range apps {
		app.Wait()
	}
}

// eachClientApp runs a subtest for each application, with a host that has fresh tallies.
func eachClientApp(t *testing.T, apps []clientApp, name string, test func(t *testing.T, app clientApp, host string)) {
	t.Helper()
	for _, app := range apps {
		t.Run(name+"/"+app.name, func(t *testing.T) { test(t, app, freshHost()) })
	}
}

var hostCount atomic.Int64

func freshHost() string { return fmt.Sprintf("run%d.test", hostCount.Add(1)) }

// open sends a step's request byte for byte.
func (a clientApp) open(t *testing.T, host string, s clientStep) net.Conn {
	t.Helper()
	fill := strings.NewReplacer("HOST", host, "PAD", strings.Repeat("x", s.Pad)).Replace
	body := fill(s.Body)
	head := fmt.Sprintf("%s HTTP/1.1\r\nHost: %s\r\n", s.Send, host)
	if body != "" {
		head += fmt.Sprintf("Content-Length: %d\r\n", len(body))
	}
	for _, line := range s.Headers {
		head += fill(must(strconv.Unquote(`"`+line+`"`))) + "\r\n"
	}
	conn := dialFrom(t, cmp.Or(s.From, "127.0.0.1"), a.address)
	must(io.WriteString(conn, head+"\r\n"+body))
	return conn
}

// play sends a step's request, and checks the reply.
func (a clientApp) play(t *testing.T, host string, s clientStep) {
	t.Helper()
	if action, used, ok := strings.Cut(s.Used, "="); ok {
		body := fmt.Sprintf(`{"action": %q, "peek": true, "attributes": {"host": "HOST"}}`, action)
		s = clientStep{Send: "POST /check", Body: body, Status: 200, JSON: map[string]any{"used": used}, Again: true}
	}
	fault := a.try(t, host, s)
	for deadline := time.Now().Add(testbed.Patience); fault != "" && s.Again && time.Now().Before(deadline); fault = a.try(t, host, s) {
		time.Sleep(10 * time.Millisecond)
	}
	if fault != "" {
		t.Error(fault)
	}
}

// try plays a step once, and says what is wrong with the reply.
func (a clientApp) try(t *testing.T, host string, s clientStep) (fault string) {
	t.Helper()
	began := time.Now()
	conn := a.open(t, host, s)
	defer conn.Close()
	reply := readReply(t, conn)
	wrong := reply.Status != s.Status || time.Since(began) < s.Takes
	for name, want := range s.Sets {
		got := reply.Header.Values(name)
		wrong = wrong || len(got) != min(len(want), 1) || !strings.HasPrefix(reply.Header.Get(name), want)
	}
	var fields map[string]any
	wrong = wrong || s.JSON != nil && json.Unmarshal([]byte(reply.Body), &fields) != nil
	for name, want := range s.JSON {
		wrong = wrong || fmt.Sprint(fields[name]) != fmt.Sprint(want)
	}
	if wrong {
		return fmt.Sprintf("%s: step %+v\ngot %d %v\n%.500s", a.name, s, reply.Status, reply.Header, reply.Body)
	}
	return ""
}
