package store

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryReaderPurgesAtLeastWhatWasMeant(t *testing.T) {
	for match, isNew := range map[Match]bool{MatchURI: false, MatchPrefix: false, MatchTag: false, MatchGroup: true, MatchRegexp: true} {
		sent := Purge{Match: match, Value: "/a", Host: "h", Realm: RealmHTTP, Soft: true}
		text, err := json.Marshal(sent)
		require.NoError(t, err)
		var read Purge
		require.NoError(t, json.Unmarshal(text, &read))
		assert.Equal(t, sent, read)

		// The first release reads only these fields. Its "all" needs an empty value.
		var old purgeFields
		require.NoError(t, json.Unmarshal(text, &old))
		if isNew {
			sent.Match, sent.Value = MatchAll, ""
		}
		assert.Equal(t, sent, Purge(old))
	}
	for _, text := range []string{`{"match":"all","host":"h","only":{"match":"later","value":"a"}}`, `{"match":"later","value":"a","host":"h"}`} {
		var read Purge
		require.NoError(t, json.Unmarshal([]byte(text), &read))
		assert.Equal(t, Purge{Match: MatchAll, Host: "h"}, read)
	}
}
