package breakwater

import (
	"net/http"

	"github.com/breakwater-cache/breakwater/internal/fetch"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/purge"
)

// figures are the node's counts and history. They outlive configs.
type figures struct{}

// follow is called when an app's config comes into charge.
func (f *figures) follow(*App) {}

// reloaded is called when a config has given way to a newer one.
func (f *figures) reloaded() {}

// purged is called for each purge that the node is asked for.
func (f *figures) purged(*purge.Request) {}

// Close is called when the last config has ended.
func (rt *runtime) Close() {}

// settled is told how a fetch has ended.
func (t *turn) settled(*fetch.Response) {}

// relayed is told why a forwarded request's response is not stored.
func (t *turn) relayed(*outcome.Outcome, http.Header) {}
