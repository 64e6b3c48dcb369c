package envoy

import (
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc"
)

var errLate = errors.New("the request did not arrive in time")

// watchdog times out the requests of one call after another. It looks in twice
// in slowClient, and aborts a stream that it finds waiting both times. A deadline
// or timer for each call would cost more, and wake a thread of an idle server.
type watchdog struct {
	mu sync.Mutex
	// waiting is the stream whose request is being read, if any.
	waiting              grpc.ServerStream
	armed, seen, aborted bool
}

// receive is stream.RecvMsg with a time limit.
func (w *watchdog) receive(stream grpc.ServerStream, message any) error {
	w.mu.Lock()
	w.waiting, w.seen, w.aborted = stream, false, false
	if !w.armed {
		w.arm()
	}
	w.mu.Unlock()

	err := stream.RecvMsg(message)

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting = nil; w.aborted {
		return errLate
	}
	return err
}

func (w *watchdog) arm() {
	w.armed = true
	time.AfterFunc(slowClient/2, w.look)
}

func (w *watchdog) look() {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch w.armed = false; {
	case w.waiting == nil:
	case !w.seen:
		w.seen = true
		w.arm()
	default:
		// A SendMsg that fails ends the stream, and may run beside RecvMsg. The codec fails on an error.
		_ = w.waiting.SendMsg(errLate)
		w.aborted = true
	}
}
