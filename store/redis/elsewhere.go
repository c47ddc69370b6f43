package redis

import "github.com/breakwater-cache/breakwater/store"

// CheckPurges reports whether the fleet may have purged an entry that was kept
// elsewhere while this node was down, and expires it if a soft purge matches. It
// fails while the node is not up to date with the fleet's log.
func (s *Store) CheckPurges(e *store.Entry) (purged bool, err error) {
	if !s.awaitAvailable() || s.HasBacklog() {
		return false, store.ErrUnavailable
	}
	return s.checkPurges(e), nil
}

// HasBacklog reports whether this node has purges that Redis has yet to hear.
func (s *Store) HasBacklog() bool { return s.backlog.size() > 0 }
