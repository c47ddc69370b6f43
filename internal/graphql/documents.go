package graphql

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/v2"
	"strings"

	"github.com/maypok86/otter/v2"
)

const (
	// documentsSize is the bytes that Documents may take: room for some 10,000.
	documentsSize = 4 << 20
	// These estimate the memory of a document, and of each of its operations.
	documentOverhead, operationOverhead = 350, 50
)

// Documents remembers what persisted queries stand for.
type Documents struct {
	byHash *otter.Cache[string, document]
}

// NewDocuments returns an empty memory.
func NewDocuments() *Documents {
	return &Documents{otter.Must(&otter.Options[string, document]{MaximumWeight: documentsSize, Weigher: func(_ string, d document) uint32 {
		weight := documentOverhead
		for name := range d {
			weight += operationOverhead + len(name)
		}
		return uint32(weight)
	}})}
}

// Shelf keeps what Documents learns for other nodes, and for after a restart. A client
// sends a document's text only until the server has it.
type Shelf interface {
	// Load returns what was saved for a hash, or nil.
	Load(hash string) []byte
	Save(hash string, data []byte)
}

func (known *Documents) find(hash string, shelf Shelf) document {
	d, found := known.byHash.GetIfPresent(hash)
	if found || len(hash) != 2*sha256.Size {
		return d
	}
	if json.Unmarshal(shelf.Load(hash), &d) != nil {
		return nil
	}
	known.byHash.Set(strings.Clone(hash), d)
	return d
}

// learn returns nil if the hash is not that of the text. A client could otherwise
// pass a mutation's hash off as a query's.
func (known *Documents) learn(hash, text string, shelf Shelf) document {
	if sum := sha256.Sum256([]byte(text)); hex.EncodeToString(sum[:]) != hash {
		return nil
	}
	d := document{}
	for name, isQuery := range parse(text) {
		d[strings.Clone(name)] = isQuery // the name would keep the whole text alive
	}
	if len(d) > 0 {
		known.byHash.Set(strings.Clone(hash), d)
		data, _ := json.Marshal(d) // names are ASCII
		shelf.Save(hash, data)
	}
	return d
}
