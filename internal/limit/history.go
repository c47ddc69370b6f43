package limit

import (
	"net/http"
	"time"

	"github.com/breakwater-cache/breakwater/internal/traffic"
)

// familiar is how often a shape must be seen before it is a group of its own.
const familiar = 4

// shape is what is known of one kind of request.
type shape struct {
	timing
	seen   int
	absent float64 // the recent share of 404s and 410s
}

// history is what an origin remembers of its traffic, in bounded memory.
type history struct {
	shapes   traffic.Recent[traffic.Shape, *shape]
	glimpsed traffic.Recent[traffic.Shape, struct{}] // seen once; apart, so that they evict no others
	novel    *shape                                  // stands for all shapes that are seen for the first time
	regulars traffic.Recent[traffic.Client, struct{}]
	existing traffic.Recent[uint64, struct{}]

	recordedAt time.Duration
}

func newHistory() (h history) {
	h.shapes.Size, h.glimpsed.Size, h.regulars.Size, h.existing.Size = 512, 512, 2048, 4096
	return h
}

func (h *history) shape(name traffic.Shape) *shape {
	s, known := h.shapes.Get(name)
	if !known {
		if _, glimpsed := h.glimpsed.Get(name); !glimpsed {
			h.glimpsed.Put(name, struct{}{})
			if h.novel == nil {
				h.novel = &shape{}
			}
			return h.novel
		}
		s = &shape{seen: 1}
		h.shapes.Put(name, s)
	}
	s.seen = min(s.seen+1, familiar)
	return s
}

// group returns what a shape is counted as. A flood that makes up a shape for each
// request is one group.
func (h *history) group(s *shape) *shape {
	if s.seen < familiar {
		return h.novel
	}
	return s
}

// record notes a response's status.
func (h *history) record(p *Permit, status int, crowded bool) {
	const weight = 1.0 / 16
	s := p.shape
	switch {
	case status == http.StatusNotFound || status == http.StatusGone:
		s.absent += weight * (1 - s.absent)
	case status > 0 && status < http.StatusBadRequest:
		// A flood's clients get good answers too. So in a crowd one counts only where
		// most get 404s.
		if !crowded || s.absent > 0.5 {
			h.regulars.Put(p.From.Client(), struct{}{})
		}
		if p.URL != 0 {
			h.existing.Put(p.URL, struct{}{})
		}
		s.absent -= weight * s.absent
	}
}

// handicap tells visitors from a flood that has their shape and many addresses.
func (h *history) handicap(p *Permit) (weight float64) {
	if _, regular := h.regulars.Get(p.From.Client()); !regular {
		weight += strangerWeight
	}
	if _, exists := h.existing.Get(p.URL); !exists {
		weight += absentWeight * p.shape.absent
	}
	return weight
}
