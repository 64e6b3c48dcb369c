package retry

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"testing"
)

// Botocore is the real one, in a Python process. It is exported for the fleet's tests.
type Botocore struct {
	in  io.Writer
	out *bufio.Reader
	mu  sync.Mutex
}

func StartBotocore(t *testing.T) *Botocore {
	python := os.Getenv("WEIR_PEER_BOTOCORE")
	if python == "" {
		t.Skip("needs WEIR_PEER_BOTOCORE, the path of a Python interpreter that has botocore")
	}
	cmd := exec.Command(python, "testdata/botocore_peer.py")
	cmd.Stderr = os.Stderr
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		in.Close()
		if err := cmd.Wait(); err != nil {
			t.Error(err)
		}
	})
	return &Botocore{in: in, out: bufio.NewReader(out)}
}

func (b *Botocore) Ask(words ...any) (wait, rate float64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	fmt.Fprintln(b.in, words...)
	if _, err := fmt.Fscanln(b.out, &wait, &rate); err != nil {
		panic(fmt.Sprint("botocore did not answer ", words, ": ", err))
	}
	return wait, rate
}

func TestRatesBesideBotocore(t *testing.T) {
	peer := StartBotocore(t)
	events, worst := 0, 0.0
	for client := range 40 {
		random := rand.New(rand.NewPCG(1, uint64(client)))
		c, now, rate := newCubic(), 0.0, math.Pow(10, 3*random.Float64())
		peer.Ask("send", client, now)
		for range 500 {
			now += random.ExpFloat64() / rate
			status := []int{200, 200, 200, 500}[random.IntN(4)]
			if random.Float64() < 0.02 || now-c.curve.since > calm/2 {
				status = 429
			}
			c.observe(now, status == 429)
			_, want := peer.Ask("answer", client, now, 0, status, 1)
			events, worst = events+1, max(worst, math.Abs(c.bucket.rate/want-1))
		}
	}
	t.Logf("%d events; the rates differ by at most %.1g", events, worst)
	if !(worst < 1e-9) {
		t.Error("the rates differ")
	}
}
