package memory

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"
)

const (
	saveEvery = time.Second
	// rewriteRetry spaces out failing rewrites, each of which may fill the disk again.
	rewriteRetry = 10 * time.Second
	// complainEvery spaces out the log lines of a lasting failure.
	complainEvery = time.Minute

	writeBytes = 1 << 20
)

// saver keeps the state file up to date. One goroutine uses it at a time, and
// holds a shard's lock only to copy from it, never for I/O.
type saver struct {
	store *Store
	log   *slog.Logger
	close func() error

	file stateFile
	// pending has been taken from the shards but is not yet in the file.
	pending encoder
	// stale says that appending cannot make the file complete again.
	stale bool

	appended      time.Time
	rewriteFailed time.Time
	rewriteErr    error
	complained    time.Time // zero while saving works
}

func (sv *saver) run(stop <-chan struct{}) {
	saves, sweeps := time.NewTicker(saveEvery), time.NewTicker(sweepEvery)
	defer saves.Stop()
	defer sweeps.Stop()
	for {
		select {
		case <-stop:
			return
		case <-sweeps.C:
			sv.store.Sweep()
		case <-saves.C:
			sv.report(sv.save())
		}
	}
}

func (sv *saver) report(err error) {
	switch {
	case err != nil && time.Since(sv.complained) >= complainEvery:
		sv.complained = time.Now()
		sv.log.Error("cannot save the tallies; counting goes on in memory and saving will be retried", "file", sv.file.path, "error", err)
	case err == nil && !sv.complained.IsZero():
		sv.complained = time.Time{}
		sv.log.Info("the tallies are being saved again", "file", sv.file.path)
	}
}

func (sv *saver) save() error {
	err := sv.appendChanges(nil)
	if !sv.stale && sv.file.size <= 3*sv.store.Stats().Bytes+writeBytes {
		return err
	}
	if time.Since(sv.rewriteFailed) >= rewriteRetry {
		if sv.rewriteErr = sv.rewrite(""); sv.rewriteErr != nil {
			sv.rewriteFailed = time.Now()
		}
	}
	return sv.rewriteErr
}

func (sv *saver) finish() error {
	if err := sv.appendChanges(nil); err == nil && !sv.stale {
		return nil
	}
	if err := sv.rewrite(""); err != nil {
		return fmt.Errorf("the latest tallies were not saved in %s: %w", sv.file.path, err)
	}
	return nil
}

// appendChanges brings the file up to date, and the draft too if a rewrite is under way.
func (sv *saver) appendChanges(draft *stateFile) error {
	sv.appended = time.Now()
	for i := range sv.store.shards {
		if len(sv.pending.buf) >= writeBytes {
			if err := sv.writePending(draft); err != nil {
				return err
			}
		}
		if !sv.pending.addChanges(&sv.store.shards[i]) {
			sv.stale = true
		}
	}
	if !sv.pending.addChangedRecords(&sv.store.records) {
		sv.stale = true
	}
	if err := sv.writePending(draft); err != nil {
		return err
	}
	return sv.note(sv.file.commit())
}

// writePending keeps what it could not write for the next try.
func (sv *saver) writePending(draft *stateFile) error {
	frames := sv.pending.frames()
	if draft != nil {
		if err := draft.append(frames); err != nil {
			return err
		}
	}
	if err := sv.file.append(frames); err != nil {
		return sv.note(err)
	}
	sv.pending.reset()
	return nil
}

func (sv *saver) note(err error) error {
	sv.stale = sv.stale || errors.Is(err, errIncomplete)
	return err
}

func (sv *saver) draftPath() string { return sv.file.path + ".new" }

// rewrite replaces the file with one that has each key once. The old one is
// moved to aside, if that is given.
func (sv *saver) rewrite(aside string) error {
	// Changes go on being appended meanwhile, unless the old file is past that.
	appending := sv.file.size > 0 && !sv.stale && len(sv.pending.buf) == 0
	draft := stateFile{path: sv.draftPath()}
	err := sv.writeDraft(&draft, appending)
	if err == nil && aside != "" {
		err = os.Rename(sv.file.path, aside)
	}
	if err == nil {
		err = os.Rename(draft.path, sv.file.path)
	}
	if err != nil {
		_ = os.Remove(draft.path)
		return err
	}
	if dir, err := os.Open(filepath.Dir(draft.path)); err == nil {
		_, _ = dir.Sync(), dir.Close() // not every system can sync a directory
	}
	sv.file.size, sv.file.committed = draft.size, draft.committed
	sv.pending.reset()
	sv.stale = sv.stale && appending
	return nil
}

func (sv *saver) writeDraft(draft *stateFile, appending bool) error {
	if err := os.WriteFile(draft.path, nil, 0o600); err != nil {
		return err
	}
	e := encoder{buf: header(formatVersion, headerBytes)}
	e.record(secretFrame)
	e.buf = append(e.buf, sv.store.secret[:]...)
	for i := range sv.store.shards {
		if e.addAll(&sv.store.shards[i]); len(e.buf) < writeBytes {
			continue
		}
		if err := draft.append(e.frames()); err != nil {
			return err
		}
		e.reset()
		if appending && time.Since(sv.appended) >= saveEvery {
			// Committing as it goes keeps the last sync short.
			if err := errors.Join(sv.appendChanges(draft), draft.commit()); err != nil {
				return err
			}
		}
	}
	e.addAllRecords(&sv.store.records)
	if err := draft.append(e.frames()); err != nil {
		return err
	}
	return draft.commit()
}

var errIncomplete = errors.New("the file may have lost what was written")

// stateFile is opened anew for each write, so that its removal gets noticed.
type stateFile struct {
	path            string
	size, committed int64
}

// append may be called again with the same frames after it fails.
func (f *stateFile) append(frames []byte) error {
	err := f.use(func(file *os.File) error {
		_, err := file.WriteAt(frames, f.size)
		return err
	})
	if err == nil {
		f.size += int64(len(frames))
	}
	return err
}

// commit syncs the frames, and only then has the header vouch for them.
func (f *stateFile) commit() error {
	if f.committed == f.size {
		return nil
	}
	return f.use(func(file *os.File) error {
		if err := file.Sync(); err != nil {
			return fmt.Errorf("%w: %w", errIncomplete, err) // a later sync would not tell
		}
		_, err := file.WriteAt(commitRecord(f.size), commitOffset)
		if err == nil {
			f.committed = f.size
		}
		return err
	})
}

func (f *stateFile) use(do func(*os.File) error) error {
	if info, err := os.Stat(f.path); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() < f.size {
		return fmt.Errorf("%w: it was removed or cut short", errIncomplete)
	}
	file, err := os.OpenFile(f.path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(do(file), file.Close())
}
