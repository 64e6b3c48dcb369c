package accesslog

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxLine is the length past which a line is skipped.
	MaxLine = 1 << 20

	chunkBytes = 128 << 10
	// sampleLines is how many lines at a time a format is told by.
	sampleLines = 200
)

// batch is what one chunk of a log held.
type batch struct {
	records []Record
	// lines counts from the start of the log.
	lines   int64
	skipped Troubles
	format  string
	err     error
}

// candidate is a format that a log may be in.
type candidate struct {
	name string
	parser
}

// scanner turns one log into batches.
type scanner struct {
	file int32
	// candidates shrinks to one when a line has been read.
	candidates     []candidate
	builder        builder
	lines, records int64
}

// decode undoes gzip and a byte order mark.
func decode(in io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(in, chunkBytes)
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, err
		}
		buffered = bufio.NewReaderSize(unzipped, chunkBytes)
	}
	return transform.NewReader(buffered, unicode.BOMOverride(transform.Nop)), nil
}

// run sends batches until the log or ctx ends, and closes out.
func (s *scanner) run(ctx context.Context, in io.Reader, out chan<- *batch) {
	defer close(out)
	send := func(b *batch) bool {
		select {
		case out <- b:
			return true
		case <-ctx.Done():
			return false
		}
	}
	text, err := decode(in)
	if err != nil {
		send(&batch{err: err})
		return
	}
	var held []byte
	for ended := false; !ended; {
		start := len(held)
		chunk := bytes.NewBuffer(held)
		_, err := io.CopyN(chunk, text, chunkBytes)
		if ended = errors.Is(err, io.EOF); err != nil && !ended {
			send(&batch{lines: s.lines, err: fmt.Errorf("after line %d: %w", s.lines, err)})
			return
		}
		held = chunk.Bytes()
		end := len(held)
		if !ended {
			if end = bytes.LastIndexByte(held[start:], '\n') + 1; end == 0 {
				held = held[:min(len(held), MaxLine+1)] // enough to tell that it is too long
				continue
			}
			end += start
		}
		if !send(s.scan(string(held[:end]))) {
			return
		}
		held = append(held[:0], held[end:]...)
	}
}

func (s *scanner) scan(chunk string) *batch {
	b := &batch{records: make([]Record, 0, min(strings.Count(chunk, "\n")+1, len(chunk)/20+1))}
	var r Record
	for rest := chunk; rest != ""; {
		if len(s.candidates) > 1 && (len(rest) == len(chunk) || s.lines%sampleLines == 0) {
			s.detect(rest)
		}
		var line string
		line, rest, _ = strings.Cut(rest, "\n")
		s.lines++
		if blank, err := s.read(s.likeliest(line), line, &r); err != nil {
			b.skipped.Add(s.lines, err.Error())
		} else if !blank {
			r.File, r.Line, r.Number = s.file, s.lines, s.records
			b.records, s.records = append(b.records, r), s.records+1
		}
	}
	if b.lines = s.lines; len(s.candidates) == 1 {
		b.format = s.candidates[0].name
	}
	return b
}

var errLong = fmt.Errorf("it is longer than %d MiB", MaxLine>>20)

func (s *scanner) read(p parser, line string, r *Record) (blank bool, err error) {
	if len(line) > MaxLine {
		return false, errLong
	}
	// Files that were joined have a mark in the middle.
	if line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")); line == "" {
		return true, nil
	}
	if strings.IndexByte(line, '\r') >= 0 {
		return false, errors.New("it holds a carriage return with no line feed; end lines with LF or CRLF")
	}
	s.builder.begin(r)
	if err := p.parse(line, &s.builder); err != nil {
		return false, err
	}
	return false, s.builder.finish()
}

// detect settles on the first format that reads any of the next lines.
func (s *scanner) detect(lines string) {
	var r Record
	for _, c := range s.candidates {
		left := sampleLines
		for line := range strings.Lines(lines) {
			if blank, err := s.read(c, line, &r); err == nil && !blank {
				s.candidates = []candidate{c}
				return
			}
			if left--; left == 0 {
				break
			}
		}
	}
}

// likeliest is the log's format or, while there is none, the one whose complaint will say most.
func (s *scanner) likeliest(line string) parser {
	if len(s.candidates) > 1 && (strings.HasPrefix(line, "{") || strings.HasPrefix(line, "[{") || strings.TrimSpace(line) == "[") {
		return s.candidates[len(s.candidates)-1].parser
	}
	return s.candidates[max(slices.IndexFunc(s.candidates, func(c candidate) bool { return c.name == "combined" }), 0)].parser
}
