//go:build unix

package memory

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

const childDir = "WEIR_TEST_STATE_DIR"

// inChild runs the test again in a process of its own, where body gets a state
// directory. The child lives until it is killed or its parent ends.
func inChild(t *testing.T, body func(dir string)) (dir string, await func(text string), kill func()) {
	if dir := os.Getenv(childDir); dir != "" {
		go body(dir)
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}
	t.Parallel()
	dir = filepath.Join(t.TempDir(), "state")
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	cmd.Env, cmd.Stderr = append(os.Environ(), childDir+"="+dir), os.Stderr
	must(cmd.StdinPipe())
	lines := bufio.NewScanner(must(cmd.StdoutPipe()))
	check(cmd.Start())
	kill = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	t.Cleanup(kill)
	return dir, func(text string) {
		for lines.Scan() {
			if strings.Contains(lines.Text(), text) {
				return
			}
		}
		t.Fatalf("the child never said %q", text)
	}, kill
}

func TestKilledProcessLeavesItsTallies(t *testing.T) {
	dir, await, kill := inChild(t, func(dir string) {
		s := must(Open(dir, Options{}))
		spend(s, hourly, 0, 1000, 3)
		for key := 1000; key < 50_000; key++ {
			spend(s, logged, key, key+1, 1)
			time.Sleep(time.Millisecond)
			if key%100 != 0 {
				continue
			}
			seen, _, _ := loadBytes(readState(dir))
			seen.saver = &saver{} // to hash as the file does
			if having(seen, hourly, 0, 1000, 3) == 1000 {
				fmt.Println("saved")
			}
		}
	})
	await("saved")
	if _, err := Open(dir, Options{}); !errors.Is(err, ErrLocked) {
		t.Errorf("Open beside the running process: %v", err)
	}
	kill()
	expect(t, "keys", having(mustOpen(t, dir, Options{}), hourly, 0, 1000, 3), 1000)
	expect(t, "the directory's mode", must(os.Stat(dir)).Mode().Perm(), 0o700)
	var names []string
	for _, entry := range must(os.ReadDir(dir)) {
		names = append(names, entry.Name())
		expect(t, entry.Name()+"'s mode", must(entry.Info()).Mode().Perm(), 0o600)
	}
	expect(t, "files", strings.Join(names, " "), "lock state")
}

// onLog is a destination for logs that calls a function before it prints each line.
type onLog func()

func (f onLog) Write(line []byte) (int, error) {
	f()
	return os.Stdout.Write(line)
}

func TestFullDiskIsRetried(t *testing.T) {
	dir, await, kill := inChild(t, func(dir string) {
		var usual syscall.Rlimit
		check(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
		check(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 5000, Max: usual.Max}))
		complained, charged := make(chan struct{}, 2), make(chan struct{})
		s := must(Open(dir, Options{Logger: slog.New(slog.NewTextHandler(onLog(func() {
			complained <- struct{}{}
			<-charged
		}), nil))}))
		spend(s, hourly, 0, 1000, 1)
		<-complained
		spend(s, hourly, 500, 1000, 1)
		check(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual))
		close(charged)
	})
	await("cannot save the tallies")
	await("being saved again")
	kill()
	s, log := openCopy(t, readState(dir), Options{})
	expect(t, "log", log, "")
	expect(t, "keys charged before the failure", having(s, hourly, 0, 500, 1), 500)
	expect(t, "keys charged during it too", having(s, hourly, 500, 1000, 2), 500)
}
