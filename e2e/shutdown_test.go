package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/weir/weir/internal/testbed"
)

// wire is a connection that sends a request piece by piece.
type wire struct {
	t       *testing.T
	conn    net.Conn
	replies *bufio.Reader
}

func connect(t *testing.T, address string) *wire {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	if err := conn.SetDeadline(time.Now().Add(testbed.Patience)); err != nil {
		t.Fatal(err)
	}
	return &wire{t, conn, bufio.NewReader(conn)}
}

func (w *wire) send(text string) *wire {
	w.t.Helper()
	if _, err := io.WriteString(w.conn, text); err != nil {
		w.t.Fatal(err)
	}
	return w
}

// expect reads a reply, and reports whether it asks for the connection to be closed.
func (w *wire) expect(status int) (closing bool) {
	w.t.Helper()
	reply, err := http.ReadResponse(w.replies, nil)
	if err != nil || reply.StatusCode != status {
		w.t.Fatalf("got %v, %v; want %d", reply, err, status)
	}
	_ = reply.Body.Close()
	return reply.Close
}

// rest waits for the server to hang up, and returns what it sent first.
func (w *wire) rest() string {
	w.t.Helper()
	text, err := io.ReadAll(w.replies)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		w.t.Fatal("the server never hung up")
	}
	return string(text)
}

var checkHead = fmt.Sprintf("POST /v1/check HTTP/1.1\r\nHost: weir\r\nContent-Length: %d\r\n", len(ann))

// inFlight starts a check whose handler is waiting for the body.
func inFlight(t *testing.T, s *testbed.Server) *wire {
	t.Helper()
	w := connect(t, s.HTTP).send(checkHead + "Expect: 100-continue\r\n\r\n")
	w.expect(http.StatusContinue)
	return w
}

func health(t *testing.T, address string) int {
	t.Helper()
	return testbed.Fetch(t, http.MethodGet, "http://"+address+"/healthcheck", "").Status
}

func TestDrainingFailsHealthAndStillDecides(t *testing.T) {
	t.Parallel()
	s := testbed.Serve(t, "--policy", testbed.Policy(t, perUser(5)), "--drain-delay", "1h")
	grpcHealth, kept := healthpb.NewHealthClient(dialGRPC(t, s)), connect(t, s.HTTP)
	want := func(status int, serving healthpb.HealthCheckResponse_ServingStatus, closing bool) {
		t.Helper()
		if api, admin := health(t, s.HTTP), health(t, s.Admin); api != status || admin != status {
			t.Errorf("health is %d and %d, want %d", api, admin, status)
		}
		if reply, err := grpcHealth.Check(t.Context(), &healthpb.HealthCheckRequest{}); err != nil || reply.GetStatus() != serving {
			t.Errorf("gRPC health is %v, %v; want %v", reply, err, serving)
		}
		if got := kept.send(checkHead + "\r\n" + ann).expect(http.StatusOK); got != closing {
			t.Errorf("Connection: close is %t", got)
		}
	}
	want(http.StatusOK, healthpb.HealthCheckResponse_SERVING, false)
	s.Signal(syscall.SIGTERM)
	s.Await(`"msg":"draining"`)
	want(http.StatusServiceUnavailable, healthpb.HealthCheckResponse_NOT_SERVING, true)

	s.Signal(os.Interrupt)
	wantExit(t, s.Process, 1, "second signal")
}

func TestRequestInFlightFinishesAndIsSaved(t *testing.T) {
	t.Parallel()
	args := []string{"--policy", testbed.Policy(t, perUser(1)), "--state", t.TempDir(), "--client-timeout", "1h", "--shutdown-timeout", "1h"}
	s := testbed.Serve(t, args...)
	idle := connect(t, s.HTTP).send("GET /healthcheck HTTP/1.1\r\nHost: weir\r\n\r\n")
	idle.expect(http.StatusOK)
	w := inFlight(t, s)
	s.Signal(syscall.SIGTERM)
	idle.rest() // The port has begun to shut.
	if got := health(t, s.Admin); got != http.StatusServiceUnavailable {
		t.Errorf("the admin port's health is %d", got)
	}
	w.send(ann).expect(http.StatusOK)
	wantExit(t, s.Process, 0, "stopped")

	wantStatuses(t, testbed.Serve(t, args...), 429)
}

func TestStuckClientsCannotHoldUpShutdown(t *testing.T) {
	t.Parallel()
	s := testbed.Serve(t, "--policy", testbed.Policy(t, perUser(1)), "--client-timeout", "1h", "--shutdown-timeout", "100ms")
	inFlight(t, s)
	// The server's first frame shows that it has begun a handshake, which the client never finishes.
	if _, err := connect(t, s.GRPC).replies.ReadByte(); err != nil {
		t.Fatal(err)
	}
	s.Stop()
	s.Await("cut off")
}

func TestSlowClientsAreTimedOut(t *testing.T) {
	t.Parallel()
	s := testbed.Serve(t, "--policy", testbed.Policy(t, perUser(1)), "--client-timeout", "2s", "--idle-timeout", "100ms")
	slowBody := connect(t, s.HTTP).send(checkHead + "\r\n" + ann[:5])
	for _, w := range []*wire{
		connect(t, s.HTTP), connect(t, s.GRPC), connect(t, s.Admin),
		connect(t, s.HTTP).send(checkHead),
		connect(t, s.HTTP).send("GET /healthcheck HTTP/1.1\r\nHost: weir\r\n\r\n"),
	} {
		w.rest()
	}
	if reply := slowBody.rest(); !strings.Contains(reply, "408 Request Timeout") {
		t.Errorf("a slow body got %q", reply)
	}
	wantStatuses(t, s, 200, 429)
}
