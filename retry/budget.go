package retry

import (
	"math"
	"sync"
	"time"
)

// token is one token of a budget, which counts in thousandths to be exact.
const token = 1000

// budget is the retry throttle of gRFC A6.
type budget struct {
	size, ratio int

	mu   sync.Mutex
	left int
}

func newBudget(tokens int, ratio float64) *budget {
	// The nudge keeps a ratio such as 1.001, whose float is a little less, from being cut.
	return &budget{size: tokens * token, left: tokens * token, ratio: int(ratio*token + 1e-6)}
}

func (b *budget) earn() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.left = min(b.left+b.ratio, b.size)
}

// spend counts a failure, and reports whether it may be retried.
func (b *budget) spend() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.left = max(b.left-token, 0)
	return b.left > b.size/2
}

// backoff is the delay that follows n earlier ones.
func (o *Options) backoff(n int) time.Duration {
	return seconds(min(o.Backoff.Seconds()*math.Pow(o.Multiplier, float64(n)), o.MaxBackoff.Seconds()) * o.jitter())
}

func (o *Options) jitter() float64 { return 0.8 + 0.4*o.Rand() }

// seconds converts without overflow: it stops at about 30 years.
func seconds(s float64) time.Duration { return time.Duration(math.Round(min(s, 1e9) * 1e9)) }
