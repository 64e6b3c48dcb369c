package testbed

import (
	"bytes"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
)

// Process is a running program, which is killed when the test ends.
type Process struct {
	t      testing.TB
	cmd    *exec.Cmd
	output output
	done   chan struct{}
}

type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

// Run starts a program with a home directory of its own, no WEIR_ variable of
// the caller's, and then env. Its output is shown if the test fails.
func Run(t testing.TB, env []string, program string, args ...string) *Process {
	t.Helper()
	p := &Process{t: t, done: make(chan struct{})}
	p.cmd = exec.CommandContext(t.Context(), program, args...)
	p.cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "WEIR_") })
	p.cmd.Env = append(p.cmd.Env, "HOME="+t.TempDir(), "XDG_STATE_HOME=", "GORACE=atexit_sleep_ms=0")
	p.cmd.Env = append(p.cmd.Env, env...)
	p.cmd.Stdout, p.cmd.Stderr = &p.output, &p.output
	p.cmd.WaitDelay = Patience
	if err := p.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = p.cmd.Wait() // The outcome is in ProcessState.
		close(p.done)
	}()
	t.Cleanup(func() {
		<-p.done
		if strings.Contains(p.Output(), "WARNING: DATA RACE") {
			t.Errorf("%s has a data race", program)
		}
		if t.Failed() {
			t.Logf("output of %s:\n%s", p.cmd, p.Output())
		}
	})
	return p
}

// Output is what the program has written so far, to either stream.
func (p *Process) Output() string {
	p.output.mu.Lock()
	defer p.output.mu.Unlock()
	return p.output.text.String()
}

// Await waits for a whole line of output that contains text, and returns the first.
func (p *Process) Await(text string) string {
	p.t.Helper()
	var found string
	Eventually(p.t, "the output "+text, func() bool {
		exited := p.Exited()
		for line := range strings.Lines(p.Output()) {
			if strings.Contains(line, text) && strings.HasSuffix(line, "\n") {
				found = line
				return true
			}
		}
		if exited {
			p.t.Fatalf("the program ended without writing %s", text)
		}
		return false
	})
	return found
}

// Exited reports whether the program has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Signal sends the program a signal.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.t.Fatal(err)
	}
}

// Wait returns the program's exit status, or -1 if a signal ended it.
func (p *Process) Wait() int {
	p.t.Helper()
	Eventually(p.t, "the program to end", p.Exited)
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM, and fails the test unless the program ends cleanly.
func (p *Process) Stop() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	if status := p.Wait(); status != 0 {
		p.t.Fatalf("exit status %d after SIGTERM", status)
	}
}

// Kill ends the program as kill -9 does.
func (p *Process) Kill() {
	p.t.Helper()
	p.Signal(os.Kill)
	p.Wait()
}

// Listen holds a loopback port until the test ends or closes it.
func Listen(t testing.TB) net.Listener {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", anyPort)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// ports counts the ports that this process has tried, from a random one.
var ports, firstPort = atomic.Int64{}, rand.Int64N(1 << 20)

// FreeAddress returns a loopback address that was free just now, for a program that cannot take port 0.
// It lies below the ports that the system hands out, so no other socket gets it meanwhile, and is not given twice.
func FreeAddress(t testing.TB) string {
	t.Helper()
	const lowest, count = 10_000, 10_000 // A Redis Cluster also takes the port 10,000 higher.
	for range 100 {
		address := "127.0.0.1:" + strconv.FormatInt(lowest+(firstPort+ports.Add(1))%count, 10)
		if listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", address); err == nil {
			_ = listener.Close()
			return address
		}
	}
	t.Fatal("no free port")
	return ""
}
