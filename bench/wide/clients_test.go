package wide_test

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/weir/weir/bench/internal/child"
	"github.com/weir/weir/internal/testbed"
)

// thinClient runs a script in testdata, whose CPU counts with the server's. For each
// line of input, a JSON list of attributes, the script checks and finishes one
// request after another, and prints how many were admitted.
func thinClient(interpreter, script, library string, warmUp int) func(*testing.T, *stage) session {
	return func(t *testing.T, s *stage) session {
		if _, err := os.Stat("../../clients/" + library); err != nil {
			t.Skipf("needs a run of scripts/clients: %v", err)
		}
		program, server := testbed.Need(t, interpreter), s.remote()
		cmd := exec.CommandContext(t.Context(), program, "testdata/"+script, "http://"+server.http)
		cmd.Env, cmd.Stderr = append(os.Environ(), "PYTHONPATH=../../clients/python/src", "PYTHONDONTWRITEBYTECODE=1"), os.Stderr
		in, inErr := cmd.StdinPipe()
		out, outErr := cmd.StdoutPipe()
		if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = cmd.Wait() })
		replies := bufio.NewReader(out)
		run := func(calls []call) (admitted int, err error) {
			list := make([]string, len(calls))
			for i := range calls {
				list[i] = s.traffic.attributesJSON(&calls[i])
			}
			_, _ = fmt.Fprintf(in, "[%s]\n", strings.Join(list, ",")) // A failure shows as a missing reply.
			_, err = fmt.Fscanln(replies, &admitted)
			return admitted, err
		}
		if _, err := run(s.traffic.next(warmUp)); err != nil {
			t.Fatal(err)
		}
		return session{run, []*child.Process{child.Of(cmd.Process.Pid), server.Process}}
	}
}
