package memory

import (
	"context"
	"slices"

	"github.com/breakwater-cache/breakwater/store"
)

// maxLoads is how many bodies are read into memory at once.
const maxLoads = 2

// LoadLater reads the body of a stored entry from the disk in the background, and
// then keeps it with the entry. It does nothing if it is busy with others.
func (s *Store) LoadLater(e *store.Entry) {
	if loads := s.loads.Add(1); loads > maxLoads {
		s.loads.Add(-1)
		return
	}
	go func() {
		defer s.loads.Add(-1)
		_, source := e.Source()
		s.account.Add(source.Size())
		body, err := store.ReadAll(context.Background(), source)
		s.account.Add(-source.Size())
		if err == nil {
			s.swap(e, e.Loaded(body))
		}
	}()
}

// swap puts loaded in the place of e, if that is still stored.
func (s *Store) swap(e, loaded *store.Entry) {
	defer s.lockKey(&e.Key).Unlock()
	home := s.cacheFor(e)
	entries := slices.Clone(s.entriesIn(home, e.Key.ID))
	if i := slices.Index(entries, e); i >= 0 {
		entries[i] = loaded
		s.write(home, e.Key.ID, entries)
	}
}
