package replay

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
)

const (
	barWidth    = 30
	redrawEvery = 200 * time.Millisecond
)

// Progress draws on a terminal how much of some logs has been read. A quick replay draws nothing.
type Progress struct {
	terminal io.Writer
	// total is 0 if some log's size is not known.
	total int64

	mu           sync.Mutex // guards what follows, as each log is read by its own goroutine
	read         int64
	start, drawn time.Time
	shown, ended bool
}

// NewProgress starts a bar for logs of total bytes, or of unknown size if total is 0.
func NewProgress(terminal io.Writer, total int64) *Progress {
	return &Progress{terminal: terminal, total: total, start: time.Now(), drawn: time.Now()}
}

// Write counts bytes as read, for use with io.TeeReader.
func (p *Progress) Write(read []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.read += int64(len(read)); p.ended || time.Since(p.drawn) < redrawEvery {
		return len(read), nil
	}
	p.drawn, p.shown = time.Now(), true
	text := humanize.Bytes(uint64(p.read)) + " read"
	if p.total > 0 && p.read > 0 {
		share := min(float64(p.read)/float64(p.total), 1)
		left := time.Duration(float64(time.Since(p.start)) * (1 - share) / share).Round(time.Second)
		text = fmt.Sprintf("[%-*s] %3.0f%%, %s, %s left", barWidth, strings.Repeat("=", int(share*barWidth)), 100*share, text, left)
	}
	_, _ = fmt.Fprintf(p.terminal, "\r%s\x1b[K", text) // A lost bar is no reason to stop.
	return len(read), nil
}

// Close takes the bar away.
func (p *Progress) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended = true; p.shown {
		_, _ = io.WriteString(p.terminal, "\r\x1b[K")
	}
}
