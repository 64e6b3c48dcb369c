package wide_test

import (
	"testing"

	"github.com/weir/weir/bench/internal/child"
)

type door struct {
	name string
	open func(*testing.T, *stage) session
	// offers is nil for a door that has every feature.
	offers func(row) bool
}

// doors has those in this process first, since they and the server cannot share a memory store.
var doors = []door{
	{"go", inProcess(goCaller), nil},
	{"middleware", inProcess(middlewareCaller), nil},
	{"interceptor", inProcess(interceptorCaller), nil},
	{"api", overSockets(apiCaller), seatless},
	{"auth", overSockets(authCaller), func(r row) bool { return !r.seats && !r.finishes }},
	{"proxy", overSockets(proxyCaller), nil},
	{"grpc", openGRPC, seatless},
	{"json", overSockets(jsonCaller), seatless},
	{"resp", overSockets(respCaller), seatless},
	{"throttle", overSockets(throttleCaller), func(r row) bool { return r.throttle }},
	// Node needs thousands of calls to compile what it runs often.
	{"node", thinClient("node", "client.js", "node/dist/index.js", 5000), withClients},
	{"python", thinClient("python3", "client.py", "python/src", 100), withClients},
	{"ruby", thinClient("ruby", "client.rb", "ruby/lib", 100), withClients},
}

func seatless(r row) bool    { return !r.seats }
func withClients(r row) bool { return r.clients }

func inProcess(newCaller func(*stage) caller) func(*testing.T, *stage) session {
	return func(_ *testing.T, s *stage) session {
		s.local()
		callers := 1
		if s.shared {
			callers = inFlight
		}
		return session{together(callers, func() caller { return newCaller(s) }), []*child.Process{self}}
	}
}

// overSockets gives each caller a connection, with one call at a time on it.
func overSockets(newCaller func(*testing.T, *stage) caller) func(*testing.T, *stage) session {
	return func(t *testing.T, s *stage) session {
		server := s.remote()
		return session{together(inFlight, func() caller { return newCaller(t, s) }), []*child.Process{server.Process}}
	}
}
