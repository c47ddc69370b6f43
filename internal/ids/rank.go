package ids

import (
	"time"

	"github.com/breakwater-cache/breakwater/internal/traffic"
)

// Requester is who sends a request, and what the request looks like.
type Requester struct {
	Client traffic.Client
	Shape  traffic.Shape
}

// A request's rank is the sum of the points of its client and of its shape.
// The higher it is, the less the request looks like part of a flood.
const (
	pointsFlooding    = 0 // it has caused many misses lately
	pointsSuspect     = 2 // it has caused a few, or is a client that was refused
	pointsClean       = 3 // nothing is known against it
	pointsProvenShape = 5 // it has found real pages, and hardly missed
	// A proven client outranks a clean client with a clean shape whatever it
	// asks for, so it gets through a flood that varies both.
	pointsProvenClient = 7

	topRank = pointsProvenClient + pointsProvenShape
)

// The thresholds on counts, which decay.
const (
	lately     = 0.25 // a single event stays above this for two half-lives
	fewMisses  = 4    // a browser misses about this many icons on a first visit
	manyMisses = 10
)

// history remembers what clients and shapes have lately caused, in under 1 MB.
// It is not safe for concurrent use.
type history struct {
	clientMisses, clientPages *traffic.Counts[traffic.Client]
	shapeMisses, shapePages   *traffic.Counts[traffic.Shape]
	// A flood from enough addresses fills this sketch, so that every client
	// seems to have been refused. Misses come only at the probe rate, and are
	// counted apart so that they stay accurate.
	clientRefusals *traffic.Counts[traffic.Client]
}

func newHistory() history {
	return history{
		clientMisses:   traffic.NewCounts[traffic.Client](8<<10, 5*time.Minute),
		clientPages:    traffic.NewCounts[traffic.Client](32<<10, 5*time.Minute),
		clientRefusals: traffic.NewCounts[traffic.Client](16<<10, 5*time.Minute),
		shapeMisses:    traffic.NewCounts[traffic.Shape](4<<10, time.Minute),
		shapePages:     traffic.NewCounts[traffic.Shape](4<<10, time.Hour),
	}
}

// clientPoints returns what a client would have after so many more misses.
func (h *history) clientPoints(client traffic.Client, moreMisses int, now time.Time) int {
	switch misses := h.clientMisses.Get(client, now) + float64(moreMisses); {
	case misses >= manyMisses:
		return pointsFlooding
	case misses < fewMisses && h.clientPages.Get(client, now) >= lately:
		return pointsProvenClient
	case misses >= lately || h.clientRefusals.Get(client, now) >= lately:
		return pointsSuspect
	}
	return pointsClean
}

// shapePoints returns what a shape would have after so many more misses.
func (h *history) shapePoints(shape traffic.Shape, moreMisses int, now time.Time) int {
	switch misses := h.shapeMisses.Get(shape, now) + float64(moreMisses); {
	case misses >= manyMisses:
		return pointsFlooding
	case misses < fewMisses && h.shapePages.Get(shape, now) >= lately:
		return pointsProvenShape
	case misses >= lately:
		return pointsSuspect
	}
	return pointsClean
}
