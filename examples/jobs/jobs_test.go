// Package jobs_test is a worker under the example policy.
package jobs_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/store/memory"
)

type job struct{ id, project string }

// enqueue reports whether j is worth putting in the queue. Its key stays taken until it runs.
func enqueue(ctx context.Context, engine *weir.Engine, j job) bool {
	d, err := engine.Check(ctx, weir.Request{Action: "enqueue_deletion", Attributes: weir.Attrs("project", j.project), Holder: j.id})
	return err != nil || d.Reason != weir.Duplicate
}

// run waits for a slot and does the work. A job that gets an error goes back in the queue.
func run(ctx context.Context, engine *weir.Engine, j job, work func(context.Context) error) error {
	d, err := engine.Check(ctx, weir.Request{
		Action: "run_deletion", Attributes: weir.Attrs("project", j.project), Holder: j.id, Wait: 10 * time.Minute,
	})
	switch {
	case err != nil:
		return err
	case d.Reason == weir.Duplicate:
		return nil
	case !d.Allowed:
		return errors.New("no slot came free")
	}
	defer func() { _ = d.Finish(ctx, weir.Result{}) }()
	return work(d.Keep(ctx)) // This context ends if the slot is lost.
}

func Example() {
	ctx := context.Background()
	engine, err := weir.Open("weir.yaml", weir.Options{})
	if err != nil {
		log.Fatal(err)
	}
	first := job{id: "1", project: "shop"}
	fmt.Println("queued:", enqueue(ctx, engine, first))
	fmt.Println("queued while the first waits:", enqueue(ctx, engine, job{id: "2", project: "shop"}))
	err = run(ctx, engine, first, func(ctx context.Context) error {
		fmt.Println("queued while the first runs:", enqueue(ctx, engine, job{id: "3", project: "shop"}))
		return nil
	})
	fmt.Println("error:", err)
	// Output:
	// queued: true
	// queued while the first waits: false
	// queued while the first runs: true
	// error: <nil>
}

// Each job outlasts its lease twice over, and the later ones come as slots are being handed on.
func TestTwentyRunAtOnceInOrderOfArrival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, shared := time.Now(), memory.New(memory.Options{})
		engine, err := weir.Open("weir.yaml", weir.Options{Store: shared})
		if err != nil {
			t.Fatal(err)
		}
		var workers sync.WaitGroup
		for i := range 100 {
			j := job{id: fmt.Sprint(i), project: fmt.Sprint(i)}
			workers.Go(func() {
				if err := run(t.Context(), engine, j, func(ctx context.Context) error {
					if got, want := time.Since(began), time.Duration(i/20*60+i%20)*time.Second; got != want {
						t.Errorf("job %d started after %s, want %s", i, got, want)
					}
					time.Sleep(time.Minute)
					return context.Cause(ctx)
				}); err != nil {
					t.Errorf("job %d: %v", i, err)
				}
			})
			time.Sleep(time.Second)
			if queued := enqueue(t.Context(), engine, job{id: "again", project: j.project}); queued != (i < 20) {
				t.Errorf("a duplicate of job %d was queued: %t", i, queued)
			}
		}
		workers.Wait()
	})
}
