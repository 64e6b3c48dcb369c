package cli

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/term"

	"github.com/weir/weir/internal/accesslog"
	"github.com/weir/weir/internal/replay"
)

// open returns the logs, behind a progress bar where one can be seen, and a function that closes both.
func (o *replayOptions) open(names []string) (inputs []accesslog.Input, done func(), err error) {
	if len(names) == 0 {
		if isTerminal(os.Stdin) {
			return nil, nil, errors.New("name a log, or pipe one in")
		}
		names = []string{"-"}
	}
	logs, err := openLogs(names)
	if err != nil {
		return nil, nil, err
	}
	terminal := io.Discard
	if isTerminal(os.Stderr) && (!o.decisions || !isTerminal(os.Stdout)) {
		terminal = os.Stderr
	}
	bar := replay.NewProgress(terminal, logs.size())
	for _, log := range logs {
		inputs = append(inputs, accesslog.Input{Name: log.name, Reader: io.TeeReader(log.file, bar)})
	}
	return inputs, func() { bar.Close(); logs.close() }, nil
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

type openLog struct {
	name string
	file *os.File
	info os.FileInfo
}

type logFiles []openLog

func openLogs(names []string) (logs logFiles, err error) {
	defer func() {
		if err != nil {
			logs.close()
		}
	}()
	for _, name := range names {
		log := openLog{name: "stdin", file: os.Stdin}
		if name != "-" {
			if log.file, err = os.Open(name); err != nil {
				return logs, err
			}
			log.name = name
		}
		log.info, err = log.file.Stat()
		if logs = append(logs, log); err != nil {
			return logs, err
		}
		if log.info.IsDir() {
			return logs, fmt.Errorf("%s is a directory; name the logs in it", name)
		}
		for _, other := range logs[:len(logs)-1] {
			if os.SameFile(other.info, log.info) {
				return logs, fmt.Errorf("%s and %s are one file, whose requests would count twice", other.name, log.name)
			}
		}
	}
	return logs, nil
}

// size is 0 if it is not known.
func (logs logFiles) size() (total int64) {
	for _, log := range logs {
		if !log.info.Mode().IsRegular() {
			return 0
		}
		total += log.info.Size()
	}
	return total
}

func (logs logFiles) close() {
	for _, log := range logs {
		_ = log.file.Close()
	}
}
