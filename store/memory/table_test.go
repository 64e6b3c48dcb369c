package memory

import (
	"math/rand/v2"
	"testing"
)

// The table is small and kept full, so that runs are long and wrap around its end.
func TestRemovingKeepsTheOtherKeys(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	tab := table{slots: make([]slot, 23), scatter: random.Uint64() | 1}
	var keys []key
	for range 5000 {
		for len(keys) < holds(len(tab.slots)) {
			keys = append(keys, key{hi: random.Uint64()})
			tab.add(keys[len(keys)-1], tab.probe(keys[len(keys)-1])).expiry = vacated + 1
		}
		i := random.IntN(len(keys))
		gone := keys[i]
		if tab.removeVacated(gone); tab.find(gone) == nil {
			t.Fatal("a key with state was removed")
		}
		tab.find(gone).expiry = vacated
		tab.removeVacated(gone)
		tab.removeVacated(gone)
		if keys = append(keys[:i], keys[i+1:]...); tab.find(gone) != nil || tab.count != len(keys) {
			t.Fatalf("%d keys are left, want %d", tab.count, len(keys))
		}
		for _, k := range keys {
			if tab.find(k) == nil {
				t.Fatal("another key was lost")
			}
		}
	}
}
