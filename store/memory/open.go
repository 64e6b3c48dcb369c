package memory

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
)

// ErrLocked is wrapped by Open's error when another store has the directory open.
var ErrLocked = errors.New("in use by another process")

const (
	stateName = "state"
	lockName  = "lock"
)

// Open returns a store that is saved in dir, which it creates if need be.
// After Close the next Open forgets nothing; after a crash, about the last second.
//
// A damaged state file is set aside and logged, and its intact parts are kept.
// A file from a newer version is an error. Failed writes are logged and retried.
func Open(dir string, opts Options) (*Store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("state directory: %w", err)
	}
	lock := flock.New(filepath.Join(dir, lockName), flock.SetPermissions(0o600))
	if locked, err := lock.TryLock(); err != nil {
		return nil, fmt.Errorf("state directory: %w", err)
	} else if !locked {
		return nil, fmt.Errorf("state directory %s is %w; stop that process, or give this one a directory of its own", dir, ErrLocked)
	}
	s := newStore(opts)
	sv := &saver{store: s, log: cmp.Or(opts.Logger, slog.Default()), file: stateFile{path: filepath.Join(dir, stateName)}}
	s.saver = sv
	if err := sv.restore(); err != nil {
		return nil, errors.Join(fmt.Errorf("state file %s: %w", sv.file.path, err), lock.Close())
	}
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		sv.run(stop)
	}()
	sv.close = sync.OnceValue(func() error {
		close(stop)
		<-stopped
		return errors.Join(sv.finish(), lock.Close())
	})
	return s, nil
}

// Close saves what has changed and releases the directory. The store still
// answers afterwards, but saves nothing. A store from New needs no Close.
func (s *Store) Close() error {
	if s.saver == nil {
		return nil
	}
	return s.saver.close()
}

// restore loads the file, and leaves one that can be appended to.
func (sv *saver) restore() error {
	_ = os.Remove(sv.draftPath()) // what a crash left of a rewrite, if anything
	l, err := sv.loadFile()
	missing := errors.Is(err, fs.ErrNotExist)
	if err != nil && !missing {
		return err
	}
	sv.fitCap()
	switch {
	case missing:
		return sv.rewrite("")
	case l.damage == "":
		sv.file.size = l.end
		return os.Truncate(sv.file.path, l.end)
	}
	aside := sv.file.path + ".damaged-" + time.Now().UTC().Format("20060102T150405.000")
	if err := sv.rewrite(aside); err != nil {
		return fmt.Errorf("%s, and it could not be replaced: %w", l.damage, err)
	}
	sv.log.Error("the state file is damaged and has been set aside; tallies that were not intact start again",
		"file", sv.file.path, "cause", l.damage, "moved_to", aside, "keys_kept", sv.store.Stats().Keys)
	return nil
}

func (sv *saver) loadFile() (loader, error) {
	f, err := os.Open(sv.file.path)
	if err != nil {
		return loader{}, err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return loader{}, err
	}
	return sv.store.load(f, info.Size())
}

// fitCap evicts what was saved under a larger cap.
func (sv *saver) fitCap() {
	s, fits := sv.store, true
	s.Sweep()
	s.records.unsaved = map[recordName]struct{}{}
	for i := range s.shards {
		s.shards[i].journal = &journal{}
		fits = s.shards[i].trim() && fits
	}
	if stats := s.Stats(); stats.Evictions > 0 || !fits {
		sv.log.Warn("the saved tallies exceed the memory cap; the least used were dropped, and all at their limit kept",
			"file", sv.file.path, "dropped", stats.Evictions, "bytes", stats.Bytes)
	}
}
