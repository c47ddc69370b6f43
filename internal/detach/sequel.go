package detach

import "net/http"

// RecordSequel is the former name of RecordVars.
func RecordSequel(r *http.Request, names []string, before []any, err error) string {
	return RecordVars(r, names, before, err)
}

// ReplaySequel is the former name of Replay.
func ReplaySequel(r *http.Request, recorded string) error { return Replay(r, recorded) }
