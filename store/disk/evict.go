package disk

import "time"

const (
	maxUses = 3
	// maxDirtyForUse keeps news of reads from swelling a commit that a purge may wait for.
	maxDirtyForUse = 256
)

// clock chooses what to evict. Its hand goes round the rows and takes those that
// have not been read since they were stored. The others lose their protection only
// while they fill four fifths of the tier, so no scan can push them out.
type clock struct {
	hand      slot
	ghosts    []uint16 // fingerprints of entries that were evicted lately
	evictions uint64
}

func (c *clock) ghost(r *row) (place *uint16, fingerprint uint16) {
	hash := r.key + uint64(r.variant)
	return &c.ghosts[hash%uint64(len(c.ghosts))], uint16(hash>>48) | 1
}

func (c *clock) wasEvicted(r *row) bool {
	place, fingerprint := c.ghost(r)
	return *place == fingerprint
}

// use notes a read.
func (t *table) use(i slot) {
	r := t.at(i)
	if r.is(negative | hitForMiss) {
		return
	}
	t.setUses(r, min(r.uses+1, maxUses))
	if r.protected() && !r.is(savedUsed) && len(t.dirty) < maxDirtyForUse {
		t.dirty[r.file] = i
	}
}

func (t *table) setUses(r *row, uses int8) {
	if r.protected() {
		t.protectedBytes -= r.size()
	}
	r.uses = uses
	if r.protected() {
		t.protectedBytes += r.size()
	}
}

// evict gives up files of at least this many bytes, if there are so many.
func (t *table) evict(bytes int64) (victims []row) {
	for len(t.replaced) > 0 && bytes > 0 {
		last := len(t.replaced) - 1
		victims, bytes = append(victims, t.replaced[last]), bytes-t.replaced[last].size()
		t.replaced = t.replaced[:last]
	}
	now := seconds(time.Now())
	for bytes > 0 && t.count > 0 {
		t.hand = t.hand%t.last + 1
		switch r := t.at(t.hand); {
		case r.file == 0:
		case r.drops < now:
			bytes -= r.size()
			victims = append(victims, t.remove(t.hand))
		case r.is(young):
			r.flags &^= young
		case !r.protected():
			place, fingerprint := t.ghost(r)
			*place = fingerprint
			bytes -= r.size()
			victims = append(victims, t.remove(t.hand))
			t.evictions++
		case t.protectedBytes > t.rowBytes/5*4:
			t.setUses(r, r.uses-1)
		}
	}
	return victims
}
