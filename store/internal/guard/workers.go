package guard

import "sync"

// workers is a group of goroutines that takes no more once it is waited for.
type workers struct {
	mu     sync.Mutex
	closed bool
	group  sync.WaitGroup
}

// spawn runs f in the background, and reports whether it does.
func (w *workers) spawn(f func()) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed {
		w.group.Go(f)
	}
	return !w.closed
}

func (w *workers) wait() {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.group.Wait()
}

// signal wakes the worker that waits on c, which has room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
