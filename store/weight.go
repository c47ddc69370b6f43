package store

import (
	"runtime/metrics"
	"slices"
	"strings"
	"unsafe"
)

// Weight is the bytes of memory that the entry holds.
func (e *Entry) Weight() int {
	weight := allocated(int(unsafe.Sizeof(*e))) + allocated(e.packedSize())
	if len(e.body) > maxPacked {
		weight += allocated(cap(e.body))
	}
	d := e.derived.Load()
	if d == nil {
		return weight
	}
	weight += allocated(int(unsafe.Sizeof(*d)))
	for c := range d.bodies {
		if body := d.bodies[c].Load(); body != nil {
			weight += int(unsafe.Sizeof(*body)) + allocated(cap(*body))
		}
	}
	for slot := range PreparedSlots {
		if e.Prepared(slot) != nil {
			weight += preparedBase + preparedPerLine*strings.Count(string(e.Header), "\n")
		}
	}
	return weight
}

// These are upper estimates of the memory that a prepared header takes.
const (
	preparedBase    = 1536
	preparedPerLine = 192
)

// bodyBytes is the size of all the bodies that the entry has in memory.
func (e *Entry) bodyBytes() int64 {
	size := len(e.body)
	if d := e.derived.Load(); d != nil {
		for c := range d.bodies {
			if body := d.bodies[c].Load(); body != nil {
				size += len(*body)
			}
		}
	}
	return int64(size)
}

// heapPage is the unit in which the runtime allocates large objects.
const heapPage = 8 << 10

// sizeClasses are the sizes in which the runtime allocates small objects, in order.
var sizeClasses = func() (sizes []int) {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs-by-size:bytes"}}
	metrics.Read(sample)
	// A bucket begins one byte past the class below it, and the last has no end.
	bounds := sample[0].Value.Float64Histogram().Buckets
	for _, bound := range bounds[:len(bounds)-1] {
		sizes = append(sizes, int(bound)-1)
	}
	return sizes
}()

// allocated is the memory that an object of this size takes.
func allocated(size int) int {
	if i, _ := slices.BinarySearch(sizeClasses, size); i < len(sizeClasses) {
		return sizeClasses[i]
	}
	return (size + heapPage - 1) / heapPage * heapPage
}
