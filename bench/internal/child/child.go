// Package child runs the servers under measurement as processes of their own.
package child

import (
	"net"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Build compiles a main package in the module at dir, and returns the program's path.
func Build(tb testing.TB, dir, pkg string) string {
	tb.Helper()
	program := filepath.Join(tb.TempDir(), path.Base(pkg))
	if out, err := exec.CommandContext(tb.Context(), "go", "build", "-C", dir, "-o", program, pkg).CombinedOutput(); err != nil {
		tb.Fatalf("building %s: %v\n%s", pkg, err, out)
	}
	return program
}

// Process is a running server.
type Process struct{ pid int }

// Of returns a process that was started some other way.
func Of(pid int) *Process { return &Process{pid} }

// Start runs command with env added, and waits until it listens on addr. The
// process is killed when tb ends. It inherits no tuning of the Go collector, and
// keeps its state apart from the user's own.
func Start(tb testing.TB, addr string, env []string, command ...string) *Process {
	tb.Helper()
	log, err := os.Create(filepath.Join(tb.TempDir(), "log"))
	if err != nil {
		tb.Fatal(err)
	}
	defer log.Close()
	cmd := exec.CommandContext(tb.Context(), command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "GOGC=") || strings.HasPrefix(v, "GOMEMLIMIT=")
	}), append([]string{"XDG_STATE_HOME=" + tb.TempDir()}, env...)...)
	if err := cmd.Start(); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = cmd.Wait() })
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if conn, err := net.Dial("tcp", addr); err == nil {
			_ = conn.Close()
			return &Process{cmd.Process.Pid}
		}
	}
	out, _ := os.ReadFile(log.Name())
	tb.Fatalf("%s does not listen on %s:\n%s", command[0], addr, out)
	return nil
}

// CPU is the user and system time that all of p's threads have used. It needs Linux.
func (p *Process) CPU(tb testing.TB) time.Duration {
	tb.Helper()
	// This is the clock that clock_getcpuclockid(3) names; /proc counts in steps of 10 ms.
	var t unix.Timespec
	if err := unix.ClockGettime(int32(^p.pid<<3|2), &t); err != nil {
		tb.Fatalf("reading the CPU time of process %d: %v", p.pid, err)
	}
	return time.Duration(t.Nano())
}
