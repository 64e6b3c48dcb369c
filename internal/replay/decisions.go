package replay

import (
	"bufio"
	"errors"
	"io"
	"os"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/accesslog"
)

// decisionWriter puts decisions, which are made in the order of time, back in
// the order of the input. Those of later logs wait in temporary files.
type decisionWriter struct {
	out  io.Writer
	logs []logDecisions
	line []byte
}

type logDecisions struct {
	to    *bufio.Writer
	spill *os.File
	// next is the number of the record that is due, and early holds later ones.
	next  int64
	early map[int64]string
}

// newDecisionWriter returns one that does nothing if out is nil.
func newDecisionWriter(out io.Writer, logs int) *decisionWriter {
	if out == nil {
		return &decisionWriter{}
	}
	w := &decisionWriter{out: out, logs: make([]logDecisions, logs)}
	w.logs[0].to = bufio.NewWriter(out)
	return w
}

// write takes a record's decision, or nil if it has none.
func (w *decisionWriter) write(r *accesslog.Record, d *weir.Decision) (err error) {
	if w.out == nil {
		return nil
	}
	log := &w.logs[r.File]
	if log.to == nil {
		if log.spill, err = os.CreateTemp("", "weir-decisions-"); err != nil {
			return err
		}
		_ = os.Remove(log.spill.Name()) // Where an open file can go, it goes even if we are killed.
		log.to = bufio.NewWriter(log.spill)
	}
	if w.line = w.line[:0]; d != nil {
		w.line = append(d.AppendJSON(w.line), '\n')
	}
	if r.Number != log.next {
		if log.early == nil {
			log.early = map[int64]string{}
		}
		log.early[r.Number] = string(w.line)
		return nil
	}
	_, err = log.to.Write(w.line)
	for log.next++; err == nil; log.next++ {
		line, held := log.early[log.next]
		if !held {
			break
		}
		delete(log.early, log.next)
		_, err = log.to.WriteString(line)
	}
	return err
}

func (w *decisionWriter) finish() (err error) {
	for _, log := range w.logs {
		if log.to != nil && err == nil {
			err = log.to.Flush()
		}
		if log.spill != nil && err == nil {
			_, seekErr := log.spill.Seek(0, io.SeekStart)
			_, err = io.Copy(w.out, log.spill)
			err = errors.Join(seekErr, err)
		}
	}
	return err
}

func (w *decisionWriter) discard() {
	for _, log := range w.logs {
		if log.spill != nil {
			_, _ = log.spill.Close(), os.Remove(log.spill.Name())
		}
	}
}
