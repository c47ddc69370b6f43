package store

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/coding"
)

// fill gives every field a value of its own, so that one which is added later is tested too.
func fill(v reflect.Value, next *int64) {
	*next++
	switch {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(processStart.Add(time.Duration(-*next))))
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			fill(field, next)
		}
	case v.Kind() == reflect.Array:
		fill(v.Index(0), next)
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
	case v.Kind() == reflect.String:
		v.SetString(strings.Repeat("s", int(*next)))
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(-*next)
	default:
		v.SetUint(^uint64(*next))
	}
}

func TestTinyKeepsEveryField(t *testing.T) {
	var m Meta
	fill(reflect.ValueOf(&m).Elem(), new(int64))
	assert.Nil(t, NewEntry(m, coding.Identity, nil).Shrink(), "a slice keeps its size")
	m.Slice, m.Sliced = false, false
	e := NewEntry(m, coding.Identity, []byte("body"))
	e.Hits.Store(3)
	e.EarlierHits.Store(4)
	e.Expire(m.Received)
	copied := e.Shrink().Entry()
	copied.Hits.Detach()
	assert.Equal(t, e, copied)

	m.Tags = strings.Repeat("tag ", 1000)
	assert.Nil(t, NewEntry(m, coding.Identity, nil).Shrink())
	require.Less(t, e.Shrink().Weight(), e.Weight())
}
