package traffic

// Recent is a map that keeps the keys used most lately, and no more than twice
// its Size. It takes memory only as it fills, and is not safe for concurrent use.
type Recent[K comparable, V any] struct {
	Size         int
	newer, older map[K]V
}

// Get returns a key's value, and counts as a use of it.
func (r *Recent[K, V]) Get(key K) (V, bool) {
	value, ok := r.newer[key]
	if ok {
		return value, true
	}
	value, ok = r.older[key]
	if ok {
		r.Put(key, value)
	}
	return value, ok
}

// Put sets a key's value.
func (r *Recent[K, V]) Put(key K, value V) {
	if len(r.newer) >= r.Size {
		clear(r.older)
		r.newer, r.older = r.older, r.newer
	}
	if r.newer == nil {
		r.newer = map[K]V{}
	}
	r.newer[key] = value
}
