package activity

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/weir/weir"
)

// LogOptions says which decisions are logged. The zero value logs none.
type LogOptions struct {
	// PerSecond bounds the lines of each class: a key's first refusal, any other
	// request that some rule found over, and the rest. So no class drowns another.
	PerSecond int
	// All logs the third class too.
	All bool
}

// The classes of line.
const (
	firstRefusal = iota
	overLimit
	withinLimits

	numClasses
)

type decisionLog struct {
	LogOptions
	logger  *slog.Logger
	left    [numClasses]atomic.Int64
	omitted atomic.Uint64
	// lines keeps a slow reader of the log from holding up requests.
	lines chan slog.Value
}

func (l *decisionLog) open(logger *slog.Logger, o LogOptions) {
	if logger != nil && logger.Enabled(context.Background(), slog.LevelInfo) {
		l.logger, l.LogOptions = logger, o
	}
	l.lines = make(chan slog.Value, numClasses*l.PerSecond)
	l.refill()
}

func (l *decisionLog) refill() {
	for i := range l.left {
		l.left[i].Store(int64(l.PerSecond))
	}
}

func (l *decisionLog) take(class int) bool {
	return l.left[class].Load() > 0 && l.left[class].Add(-1) >= 0
}

// admit reports whether there is room for the line of a request that stands for weight requests.
func (l *decisionLog) admit(over, first bool, weight uint64) bool {
	room := first && l.take(firstRefusal) || over && l.take(overLimit) || !over && l.take(withinLimits)
	if room {
		weight--
	}
	if l.PerSecond > 0 {
		l.omitted.Add(weight)
	}
	return room
}

// lineOf leaves out the path, which may hold a secret such as a reset token.
func lineOf(d *weir.Decision) slog.Value {
	fields := d.LogValue().Group()
	if other := d.Candidate(); other != nil {
		fields = append(fields, slog.String("candidate", other.Summary()))
	}
	return slog.GroupValue(fields...)
}

func (l *decisionLog) send(line slog.Value) {
	select {
	case l.lines <- line:
	default:
		l.omitted.Add(1)
	}
}

func (l *decisionLog) write(ctx context.Context) {
	var told uint64
	put := func(line slog.Value) {
		fields := line.Group()
		if omitted := l.omitted.Load(); omitted > told {
			fields, told = append(fields, slog.Uint64("omitted", omitted-told)), omitted
		}
		l.logger.LogAttrs(context.WithoutCancel(ctx), slog.LevelInfo, "decision", fields...)
	}
	for {
		select {
		case line := <-l.lines:
			put(line)
		case <-ctx.Done():
			for range len(l.lines) {
				put(<-l.lines)
			}
			return
		}
	}
}

// Omitted counts the lines that the decision log had no room for.
func (t *Tracker) Omitted() uint64 { return t.log.omitted.Load() }

func result(over, enforced bool) string {
	switch {
	case !over:
		return "allowed"
	case enforced:
		return "refused"
	}
	return "would_refuse"
}
