package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/admin"
)

func TestStoresCountOneInTheSingular(t *testing.T) {
	var stores []admin.StoreStats
	require.NoError(t, json.Unmarshal([]byte(`[{"pages": 1, "disk": {"entries": 1}, "redis": {"pending_purges": 1}}]`), &stores))
	var text strings.Builder
	describeStores(page{&text}, stores)
	assert.Regexp(t, `(?s)1 page,.*1 entry,.*1 purge waits for`, text.String())
}
