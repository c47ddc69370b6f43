package disk

import (
	"math"
	"time"
)

const (
	maxUses = 3
	// maxDirtyForUse keeps news of reads from swelling a commit that a purge may wait for.
	maxDirtyForUse = 256
	// maxPassed bounds the search for a user's entry among many shared ones.
	maxPassed = 1 << 14
)

// clock chooses what to evict. Its hand goes round the rows and takes those that
// have not been read since they were stored. The others lose their protection only
// while they fill four fifths of their part, so no scan can push them out.
type clock struct {
	shared, users part
	ghosts        []uint16 // fingerprints of entries that were evicted lately
	evictions     uint64
}

// part is the rows that compete with each other: the shared ones, or those of users.
type part struct {
	hand                  slot
	bytes, protectedBytes int64
}

func (c *clock) partOf(r *row) *part {
	if r.is(ofUser) {
		return &c.users
	}
	return &c.shared
}

func (c *clock) ghost(r *row) (place *uint16, fingerprint uint16) {
	hash := r.key + uint64(r.variant)
	return &c.ghosts[hash%uint64(len(c.ghosts))], uint16(hash>>48^hash>>16) | 1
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
		t.partOf(r).protectedBytes -= r.size()
	}
	r.uses = uses
	if r.protected() {
		t.partOf(r).protectedBytes += r.size()
	}
}

// evict gives up files of at least this many bytes, if there are so many. Users'
// entries go first while they fill more than a tenth of the tier.
func (t *table) evict(bytes int64) []row {
	victims, bytes := t.takeReplaced(bytes)
	for bytes > 0 && t.count > 0 {
		part := &t.shared
		if t.users.bytes > t.rowBytes/10 {
			part = &t.users
		}
		victim := t.evictFrom(part, math.MaxInt)
		victims, bytes = append(victims, victim), bytes-victim.size()
	}
	return victims
}

// evictForUser is evict, but gives up no shared entry that is of use. It reports
// whether it found enough.
func (t *table) evictForUser(bytes int64) (victims []row, enough bool) {
	victims, bytes = t.takeReplaced(bytes)
	for bytes > 0 && bytes <= t.users.bytes {
		victim := t.evictFrom(&t.users, maxPassed)
		if victim.file == 0 {
			break
		}
		victims, bytes = append(victims, victim), bytes-victim.size()
	}
	return victims, bytes <= 0
}

func (t *table) takeReplaced(bytes int64) (victims []row, lacking int64) {
	for len(t.replaced) > 0 && bytes > 0 {
		last := len(t.replaced) - 1
		victims, bytes = append(victims, t.replaced[last]), bytes-t.replaced[last].size()
		t.replaced = t.replaced[:last]
	}
	return victims, bytes
}

// evictFrom removes a row of a part that has some, or any row that is past its time.
// It returns the zero row once the hand has passed too many that are not of the part.
func (t *table) evictFrom(p *part, patience int) row {
	now := seconds(time.Now())
	for patience > 0 {
		p.hand = p.hand%t.last + 1
		switch r := t.at(p.hand); {
		case r.file != 0 && r.drops < now:
			return t.remove(p.hand)
		case r.file == 0 || t.partOf(r) != p:
			patience--
		case r.is(young):
			r.flags &^= young
		case !r.protected():
			place, fingerprint := t.ghost(r)
			*place = fingerprint
			t.evictions++
			return t.remove(p.hand)
		case p.protectedBytes > p.bytes/5*4:
			t.setUses(r, r.uses-1)
		}
	}
	return row{}
}
