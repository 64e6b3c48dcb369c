package envoy

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"

	"github.com/weir/weir/internal/envoy/rls"
)

const serviceName = "envoy.service.ratelimit.v3.RateLimitService"

func TestHealthFailsOnceDraining(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, perUser)
		for _, want := range []healthpb.HealthCheckResponse_ServingStatus{healthpb.HealthCheckResponse_SERVING, healthpb.HealthCheckResponse_NOT_SERVING} {
			for _, name := range []string{"", "ratelimit", serviceName} {
				got, err := healthpb.NewHealthClient(r.conn).Check(t.Context(), &healthpb.HealthCheckRequest{Service: name})
				if got.GetStatus() != want {
					t.Errorf("service %q: got %v, %v; want %v", name, got, err, want)
				}
			}
			r.server.Drain()
		}
		r.expect(request("user=ann"), "OK: OK u 2/MINUTE left=1 reset=60")
	})
}

func TestReflectionDescribesTheService(t *testing.T) {
	stream, err := reflectionpb.NewServerReflectionClient(start(t, perUser).conn).ServerReflectionInfo(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for want, question := range map[string]*reflectionpb.ServerReflectionRequest{
		serviceName:       {MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}},
		"ShouldRateLimit": {MessageRequest: &reflectionpb.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: serviceName}},
	} {
		if err := stream.Send(question); err != nil {
			t.Fatal(err)
		}
		if got, err := stream.Recv(); !strings.Contains(got.String(), want) {
			t.Errorf("no %s in %.200v (error %v)", want, got, err)
		}
	}
}

// slowJudge refuses the domain "slow" after a time.
type slowJudge time.Duration

func (j slowJudge) Judge(ctx context.Context, request *rls.Request, response *rls.Response) (bool, error) {
	if request.Domain != "slow" {
		return false, nil
	}
	select {
	case <-time.After(time.Duration(j)):
		response.Code = rls.OverLimit
		return true, nil
	case <-ctx.Done():
		return true, ctx.Err()
	}
}

func slowRequest() *rlsv3.RateLimitRequest {
	call := request("user=ann")
	call.Domain = "slow"
	return call
}

func TestAnotherJudgeTakesItsOwnDomains(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, perUser, slowJudge(2*slowClient))
		r.expect(slowRequest(), "OVER_LIMIT: OK")
		r.expect(request("user=ann"), "OK: OK u 2/MINUTE left=1 reset=60")
	})
}

func TestShutdownWaitsForCallsUntilItsDeadline(t *testing.T) {
	for takes, want := range map[time.Duration]error{time.Second: nil, time.Hour: context.DeadlineExceeded} {
		synctest.Test(t, func(t *testing.T) {
			r := start(t, perUser, slowJudge(takes))
			called := make(chan error)
			go func() {
				_, err := r.try(slowRequest())
				called <- err
			}()
			synctest.Wait()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			began := time.Now()
			if err := r.server.Shutdown(ctx); !errors.Is(err, want) || time.Since(began) > time.Minute {
				t.Errorf("with a call of %v, Shutdown returned %v after %v", takes, err, time.Since(began))
			}
			if err := <-called; (err == nil) != (want == nil) {
				t.Errorf("a call of %v got %v", takes, err)
			}
		})
	}
}

func TestUnfinishedRequestsAreTimedOut(t *testing.T) {
	for _, sendsMessage := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			r := start(t, perUser)
			r.expect(request("user=bob"), "OK: OK u 2/MINUTE left=1 reset=60")
			time.Sleep(4 * time.Second) // The watchdog of that call is about to look.
			began := time.Now()
			stream, err := r.conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, rlsv3.RateLimitService_ShouldRateLimit_FullMethodName)
			if err == nil && sendsMessage {
				err = stream.SendMsg(request("user=ann"))
			}
			if err != nil {
				t.Fatal(err)
			}
			err = stream.RecvMsg(new(rlsv3.RateLimitResponse))
			if err == nil || !strings.Contains(err.Error(), errLate.Error()) || time.Since(began) < slowClient/2 || time.Since(began) > slowClient {
				t.Errorf("got %v after %v", err, time.Since(began))
			}
			r.expect(request("user=ann"), "OK: OK u 2/MINUTE left=1 reset=60")
		})
	}
}

func TestSilentConnectionsAreClosed(t *testing.T) {
	const emptySettings = "\x00\x00\x00\x04\x00\x00\x00\x00\x00"
	for says, want := range map[string]time.Duration{"": slowClient, http2.ClientPreface + emptySettings: time.Minute + slowClient} {
		synctest.Test(t, func(t *testing.T) {
			conn, err := start(t, perUser).listener.Dial()
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = conn.Close() }()
			began := time.Now()
			_, _ = io.WriteString(conn, says)
			_, _ = io.Copy(io.Discard, conn)
			if took := time.Since(began); took < want || took > want+2*time.Second {
				t.Errorf("after %q the connection lasted %v, want %v", says, took, want)
			}
		})
	}
}

func TestPingsOnAnIdleConnectionAreAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, err := start(t, perUser).listener.Dial()
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = conn.Close() }()
		_, _ = io.WriteString(conn, http2.ClientPreface)
		framer := http2.NewFramer(conn, conn)
		_ = framer.WriteSettings()
		for range 10 {
			time.Sleep(time.Millisecond)
			_ = framer.WritePing(false, [8]byte{})
			for answered := false; !answered; {
				frame, err := framer.ReadFrame()
				if err != nil || frame.Header().Type == http2.FrameGoAway {
					t.Fatalf("got %v, %v", frame, err)
				}
				answered = frame.Header().Type == http2.FramePing
			}
		}
	})
}
