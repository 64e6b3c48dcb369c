package memory

import (
	"bytes"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func mustOpen(t testing.TB, dir string, opts Options) *Store {
	s := must(Open(dir, opts))
	t.Cleanup(func() { check(s.Close()) })
	return s
}

func readState(dir string) []byte { return must(os.ReadFile(filepath.Join(dir, stateName))) }

func dirWith(t testing.TB, state []byte) string {
	dir := t.TempDir()
	check(os.WriteFile(filepath.Join(dir, stateName), state, 0o600))
	return dir
}

// openCopy opens a state file in a new directory, and returns what was logged.
func openCopy(t testing.TB, state []byte, opts Options) (*Store, string) {
	var log bytes.Buffer
	opts.Logger = slog.New(slog.NewTextHandler(&log, nil))
	s := mustOpen(t, dirWith(t, state), opts)
	return s, log.String()
}

// savedState is a file in which so many keys have each used 3.
func savedState(t testing.TB, keys int) []byte {
	dir := t.TempDir()
	s := mustOpen(t, dir, Options{})
	spend(s, hourly, 0, keys, 3)
	check(s.Close())
	return readState(dir)
}

// pass lets the saver of a store in a bubble run for d.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func expectSameTallies(t *testing.T, got, want *Store) {
	t.Helper()
	expect(t, "Secret", got.Secret(), want.Secret())
	for key := range churnKeys {
		for _, q := range []*quota.Quota{hourly, logged} {
			if g, w := do(got, store.Peek, q, key, 1).State, do(want, store.Peek, q, key, 1).State; g.Used != w.Used || w.Used > 0 && g != w {
				t.Fatalf("%s key %d = %+v, want %+v", q.Algorithm, key, g, w)
			}
		}
	}
}

func TestFileFollowsTheStoreWithinASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, opts, random := t.TempDir(), Options{MaxBytes: MinMaxBytes}, rand.New(rand.NewPCG(5, 6))
		s := mustOpen(t, dir, opts)
		// The last round forgets more keys than a shard keeps a list of.
		for _, calls := range []int{100, 20_000, 3000, 3000, 120_000} {
			churn(t, s, random, calls)
			pass(saveEvery)
			crashed, log := openCopy(t, readState(dir), opts)
			expect(t, "log", log, "")
			expectSameTallies(t, crashed, s)
			audit(t, crashed)
			check(crashed.Close())
		}
	})
}

func TestFullStoreRestartsWhole(t *testing.T) {
	dir, opts := t.TempDir(), Options{MaxBytes: MinMaxBytes}
	s := mustOpen(t, dir, opts)
	for key := 0; s.Stats().Keys < int64(holds(MinMaxBytes/slotBytes)) && key < 100_000; key++ {
		do(s, store.Charge, hourly, key, 1)
	}
	check(s.Close())
	again := mustOpen(t, dir, opts)
	expect(t, "keys", again.Stats().Keys, s.Stats().Keys)
	expectSameTallies(t, again, s)
}

func TestLoweredCapKeepsKeysAtTheirLimit(t *testing.T) {
	for _, spent := range []int{1000, 25_000} { // which fit the cap, and which do not
		dir := t.TempDir()
		s := mustOpen(t, dir, Options{})
		spend(s, hourly, 0, spent, 10)
		spend(s, hourly, spent, 40_000, 1)
		check(s.Close())
		s, log := openCopy(t, readState(dir), Options{MaxBytes: MinMaxBytes})
		expect(t, "keys at their limit", having(s, hourly, 0, spent, 10), spent)
		expect(t, "within the cap", s.Stats().Bytes <= MinMaxBytes, spent == 1000)
		expect(t, "warned", strings.Contains(log, "exceed the memory cap"), true)
	}
}

func TestFileAndMemoryStayBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, vast := t.TempDir(), &quota.Quota{Limit: 1000, Period: time.Minute}
		s := mustOpen(t, dir, Options{MaxBytes: 4 << 20})
		for range 40 {
			spend(s, vast, 0, 3000, 1)
			pass(saveEvery)
		}
		state := readState(dir)
		expect(t, "compacted", len(state) < 2<<20, true)
		crashed, _ := openCopy(t, state, Options{})
		expect(t, "keys", having(crashed, vast, 0, 3000, 40), 3000)
		pass(time.Minute)
		expect(t, "Stats once swept", s.Stats(), Stats{})
	})
}

func TestRewriteUnderTraffic(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, dir, Options{})
	check(s.Close()) // the test drives the saver
	spend(s, hourly, 0, 60_000, 1)
	var wg sync.WaitGroup
	wg.Go(func() { churn(t, s, rand.New(rand.NewPCG(7, 8)), 40_000) })
	for range 4 {
		s.saver.appended = time.Time{} // as if the rewrite were slow
		check(s.saver.rewrite(""))
		expect(t, "appended during the rewrite", s.saver.appended.IsZero(), false)
	}
	wg.Wait()
	check(s.saver.finish())
	expectSameTallies(t, mustOpen(t, dir, Options{}), s)
}

func TestChangesDuringARewriteReachBothFiles(t *testing.T) {
	s := mustOpen(t, t.TempDir(), Options{})
	check(s.Close()) // the test drives the saver
	draft := stateFile{path: s.saver.draftPath()}
	check(s.saver.writeDraft(&draft, true))
	spend(s, hourly, 0, 100, 1)
	check(s.saver.appendChanges(&draft))
	for _, path := range []string{draft.path, s.saver.file.path} {
		crashed, _ := openCopy(t, must(os.ReadFile(path)), Options{})
		expect(t, "keys in "+path, having(crashed, hourly, 0, 100, 1), 100)
	}
}

func TestRemovedFileIsWrittenAgain(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, dir, Options{})
	spend(s, hourly, 0, 100, 1)
	check(os.Remove(filepath.Join(dir, stateName)))
	check(s.Close())
	expectSameTallies(t, mustOpen(t, dir, Options{}), s)
}

func TestDirectoryIsLocked(t *testing.T) {
	dir := t.TempDir()
	s := mustOpen(t, dir, Options{})
	if _, err := Open(dir, Options{}); !errors.Is(err, ErrLocked) || !strings.Contains(err.Error(), dir) {
		t.Errorf("second Open: %v", err)
	}
	check(s.Close())
	mustOpen(t, dir, Options{})
}

func TestTornTailIsNoDamage(t *testing.T) {
	state := savedState(t, 100)
	frames := state[headerBytes+frameHead+32:]
	for _, tail := range [][]byte{frames[:3], frames[:frameHead], frames[:frameHead+10], make([]byte, 5000)} {
		s, log := openCopy(t, slices.Concat(state, tail), Options{})
		spend(s, hourly, 0, 100, 1)
		check(s.Close())
		s, later := openCopy(t, must(os.ReadFile(s.saver.file.path)), Options{})
		expect(t, "log", log+later, "")
		expect(t, "keys", having(s, hourly, 0, 100, 4), 100)
	}
}

func TestDamagedFileIsSetAside(t *testing.T) {
	const keys = 10_000
	state := savedState(t, keys)
	flip := func(at int) []byte {
		b := slices.Clone(state)
		b[at] ^= 0x10
		return b
	}
	for name, c := range map[string]struct {
		state []byte
		kept  int
	}{
		"empty":   {nil, 0},
		"text":    {[]byte(strings.Repeat("rules: []\n", 20)), 0},
		"halved":  {state[:len(state)/2], keys / 4},
		"version": {flip(len(magic)), keys},
		"length":  {flip(commitOffset), keys},
		"secret":  {flip(headerBytes + frameHead), 0},
		"record":  {flip(headerBytes + 2*frameHead + 32), keys * 3 / 4},
	} {
		t.Run(name, func(t *testing.T) {
			s, log := openCopy(t, c.state, Options{})
			aside := must(filepath.Glob(s.saver.file.path + ".damaged-*"))
			if len(aside) != 1 || !bytes.Equal(must(os.ReadFile(aside[0])), c.state) || !strings.Contains(log, filepath.Base(aside[0])) {
				t.Fatalf("set aside %q, logged %q", aside, log)
			}
			kept := having(s, hourly, 0, keys, 3)
			if kept < c.kept || int64(kept) != s.Stats().Keys {
				t.Errorf("%d keys are right of %d held, want %d or more", kept, s.Stats().Keys, c.kept)
			}
			s, log = openCopy(t, must(os.ReadFile(s.saver.file.path)), Options{})
			expect(t, "log of the next start", log, "")
			expect(t, "keys at the next start", having(s, hourly, 0, keys, 3), kept)
		})
	}
}

func loadBytes(state []byte) (*Store, loader, error) {
	s := New(Options{MaxBytes: MinMaxBytes})
	l, err := s.load(bytes.NewReader(state), int64(len(state)))
	return s, l, err
}

func TestEveryCutAndFlipIsNoticed(t *testing.T) {
	state := savedState(t, 3)
	for at := range state {
		flipped := slices.Clone(state)
		flipped[at] ^= 1
		for _, bad := range [][]byte{state[:at], flipped} {
			if _, l, err := loadBytes(bad); err != nil || l.damage == "" {
				t.Errorf("byte %d of %d: damage %q, error %v", at, len(bad), l.damage, err)
			}
		}
	}
}

func frameOf(kind frameKind, records []byte) []byte {
	var e encoder
	e.record(kind)
	e.buf = append(e.buf, records...)
	return e.frames()
}

func TestNewerFileIsLeftAlone(t *testing.T) {
	for _, state := range [][]byte{
		header(formatVersion+1, headerBytes),
		append(savedState(t, 3), frameOf(200, []byte("unknown"))...),
	} {
		dir := dirWith(t, state)
		for range 2 { // the first must release the lock
			if _, err := Open(dir, Options{}); !errors.Is(err, errNewerFormat) || !strings.Contains(err.Error(), dir) {
				t.Errorf("Open: %v", err)
			}
		}
		expect(t, "untouched", bytes.Equal(readState(dir), state), true)
	}
}

// The input is tried as a file, and as the records of a frame whose checksum holds.
func FuzzLoad(f *testing.F) {
	live := appendSlot(nil, &slot{hi: 1, expiry: 1 << 31, word: 3})
	f.Add(savedState(f, 3), uint8(secretFrame))
	f.Add(live, uint8(slotFrame))
	f.Add(live[:keyBytes], uint8(goneFrame))
	f.Add((&hitLog{Log: quota.Log{Hits: []quota.Hit{{Time: 1, Total: 2}}}}).appendTo(slices.Clone(live), true), uint8(logFrame))
	members := newSet()
	members.hold(entry{1, 1 << 60, 1})
	members.wait(2, 1, 1<<60)
	f.Add(members.appendTo(slices.Clone(live), true), uint8(setFrame))
	start := slices.Concat(header(formatVersion, headerBytes), frameOf(secretFrame, make([]byte, 32)), frameOf(slotFrame, live))
	f.Fuzz(func(t *testing.T, data []byte, kind uint8) {
		for _, state := range [][]byte{data, slices.Concat(start, frameOf(frameKind(kind), data))} {
			s, l, err := loadBytes(state)
			if err != nil && !errors.Is(err, errNewerFormat) || l.end > int64(len(state)) {
				t.Fatalf("read to %d of %d: %v", l.end, len(state), err)
			}
			if s.shards[0].trim() {
				audit(t, s)
			}
		}
	})
}
