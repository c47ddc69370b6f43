package store

import (
	"runtime/metrics"
	"slices"
	"unsafe"
)

// Weight is the bytes of memory that the entry holds.
func (e *Entry) Weight() int {
	weight := allocated(int(unsafe.Sizeof(*e))) + allocated(e.packedSize())
	if len(e.body) > maxPacked {
		weight += allocated(cap(e.body))
	}
	if r := e.recoded.Load(); r != nil {
		weight += allocated(int(unsafe.Sizeof(*r)))
		for c := range r.bodies {
			if body := r.bodies[c].Load(); body != nil {
				weight += int(unsafe.Sizeof(*body)) + allocated(cap(*body))
			}
		}
	}
	return weight
}

// heapPage is the unit in which the runtime allocates large objects.
const heapPage = 8 << 10

// sizeClasses are the sizes, in order, in which it allocates the others.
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
