package accesslog

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/weir/weir/policy"
)

// DefaultReorder is how far out of order a line is expected to be.
const DefaultReorder = 5 * time.Minute

// maxExamples is how many lines of one kind of trouble are listed for a log.
const maxExamples = 20

// Options says how to read logs.
type Options struct {
	// Policies are those that will judge the requests. Only what they read is kept.
	Policies []*policy.Policy
	// Format is one of Formats; "" is Auto. Nginx, if set, is a log_format to use instead.
	Format, Nginx string
	// Fields are mappings of the form NAME=FIELD.
	Fields []string
	// Reorder is how far behind the lines before it a line may be, and still be put in its place.
	Reorder time.Duration
}

// Input is a log, which may be compressed with gzip.
type Input struct {
	Name string
	io.Reader
}

// File is what has been found in one log.
type File struct {
	Name     string `json:"name"`
	Format   string `json:"format"`
	Lines    int64  `json:"lines"`
	Requests int64  `json:"requests"`
	// Skipped lines are not requests. Late ones came after a later request had been given out, or were dated far ahead.
	Skipped Troubles `json:"skipped"`
	Late    Troubles `json:"late"`
	// Disorder is about how far out of order the latest line was.
	Disorder time.Duration `json:"-"`
}

// Troubles counts lines, and lists the first of them.
type Troubles struct {
	Count int64     `json:"count"`
	First []Trouble `json:"first,omitempty"`
}

// Trouble is what was wrong with a line.
type Trouble struct {
	Line int64  `json:"line"`
	Why  string `json:"why"`
}

// Add counts a line.
func (t *Troubles) Add(line int64, why string) { t.merge(Troubles{1, []Trouble{{line, why}}}) }

func (t *Troubles) merge(more Troubles) {
	t.Count += more.Count
	for _, trouble := range more.First {
		i := len(t.First)
		for i > 0 && t.First[i-1].Line > trouble.Line {
			i--
		}
		if i < maxExamples {
			t.First = slices.Insert(t.First, i, trouble)
			t.First = t.First[:min(len(t.First), maxExamples)]
		}
	}
}

// Reader merges logs by time. Of requests at one instant, those of an earlier log and line come first.
type Reader struct {
	// Files runs parallel to the inputs.
	Files   []*File
	sorters []*sorter
	// current gave the last record, and leads until rival is reached.
	current *sorter
	rival   int64
}

// Open starts to read. Parsing runs ahead in a goroutine for each input, until it or ctx ends.
func Open(ctx context.Context, inputs []Input, o Options) (*Reader, error) {
	w, err := newWants(&o)
	if err != nil {
		return nil, err
	}
	r := &Reader{}
	for i, in := range inputs {
		s := &scanner{file: int32(i)}
		for _, f := range o.formats() {
			p, err := w.parser(f)
			if err != nil && len(o.formats()) == 1 {
				return nil, fmt.Errorf("cannot read the %s format: %w", f.name, err)
			} else if err == nil { // or else a mapping has taken the format's time away
				s.candidates = append(s.candidates, candidate{f.name, p})
			}
		}
		batches, file := make(chan *batch, 2), &File{Name: in.Name}
		go s.run(ctx, in, batches)
		r.Files, r.sorters = append(r.Files, file), append(r.sorters, &sorter{File: file, batches: batches, window: o.Reorder.Microseconds()})
		if err := r.sorters[i].peek(); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func (o *Options) formats() []*format {
	if o.Nginx != "" {
		return []*format{nginxFormat(o.Nginx)}
	}
	if i := slices.IndexFunc(formats, func(f *format) bool { return f.name == o.Format }); i >= 0 {
		return formats[i : i+1]
	}
	return formats
}

// Next returns the next request, or io.EOF. One that is behind keeps its own time.
func (r *Reader) Next() (*Record, error) {
	for {
		if s := r.current; s != nil {
			if err := s.advance(); err != nil {
				return nil, err
			}
			if s.due() < r.rival && s.head != nil {
				return s.head, nil
			}
		}
		if r.pick(); r.current == nil {
			return nil, io.EOF
		}
		if r.current.head != nil {
			return r.current.head, nil
		}
	}
}

func (r *Reader) pick() {
	first := int64(math.MaxInt64)
	r.current, r.rival = nil, first
	for _, s := range r.sorters {
		if due := s.due(); due < first {
			r.current, first, r.rival = s, due, first
		} else {
			r.rival = min(r.rival, due)
		}
	}
}
