// Package watch notices changes to configuration files.
//
// It polls. File system events miss a symbolic link swapped higher up the path
// (as Kubernetes does it), a file mounted into a container, and network file
// systems, and they fire while a file is half written.
package watch

import (
	"context"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"
)

const (
	interval = 200 * time.Millisecond
	// retryInterval is how often a failed reload is tried again, since its cure
	// may lie in a file that is not watched yet.
	retryInterval = 5 * time.Second
)

// Snapshot is how some files looked at one moment.
type Snapshot map[string]fs.FileInfo

// Take looks at paths, and at the entries of those that are directories,
// through any symbolic links. What is missing is left out.
func Take(paths ...string) Snapshot {
	s := Snapshot{}
	for _, path := range paths {
		if s.add(path) {
			entries, _ := os.ReadDir(path)
			for _, entry := range entries {
				s.add(filepath.Join(path, entry.Name()))
			}
		}
	}
	return s
}

func (s Snapshot) add(path string) (isDir bool) {
	info, err := os.Stat(path)
	if err != nil {
		return false
	}
	if !info.IsDir() {
		s[path] = info
	}
	return info.IsDir()
}

func (s Snapshot) equal(other Snapshot) bool {
	return maps.EqualFunc(s, other, func(a, b fs.FileInfo) bool {
		return os.SameFile(a, b) && a.Size() == b.Size() && a.Mode() == b.Mode() && a.ModTime().Equal(b.ModTime())
	})
}

// Run calls reload whenever look differs from what was last loaded and has held
// still for one interval, until ctx is done. Take loaded before the first load,
// so that no change falls between the two.
func Run(ctx context.Context, loaded Snapshot, look func() Snapshot, reload func() error) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var failed time.Time
	for last := loaded; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		now := look()
		if now.equal(last) && (!now.equal(loaded) || !failed.IsZero() && time.Since(failed) >= retryInterval) {
			loaded, failed = now, time.Time{}
			if reload() != nil {
				failed = time.Now()
			}
		}
		last = now
	}
}

// Holds reports whether look equals s now, and goes on doing so for the given time.
func (s Snapshot) Holds(ctx context.Context, look func() Snapshot, span time.Duration) bool {
	for ; s.equal(look()); span -= interval {
		if span <= 0 {
			return true
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(interval):
		}
	}
	return false
}
