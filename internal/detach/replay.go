package detach

import (
	"encoding/json"
	"errors"
	"net/http"
	"reflect"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// ReplayVars is what the handlers after the cache leave behind for the access
// log and for handle_errors, which needs variables such as root. It is stored
// with the entry and replayed for requests that do not run those handlers.
type ReplayVars struct {
	Vars    map[string]any `json:"vars,omitempty"`
	Message string         `json:"message,omitempty"` // the text of the error that they returned
}

// Vars returns the values that these variables have now.
func Vars(r *http.Request, names []string) []any {
	var values []any
	for _, name := range names {
		values = append(values, caddyhttp.GetVar(r.Context(), name))
	}
	return values
}

// RecordVars returns a request's encoded ReplayVars, or "" if there are none.
// before is what Vars gave before the handlers ran, and err is what they returned.
func RecordVars(r *http.Request, names []string, before []any, err error) string {
	if len(names) == 0 && err == nil {
		return ""
	}
	s := ReplayVars{Vars: map[string]any{}}
	for i, value := range Vars(r, names) {
		forLog := names[i] == caddyhttp.LogSkipVar || names[i] == caddyhttp.AccessLoggerNameVarKey || names[i] == caddyhttp.LogLevelVar
		if (forLog || err != nil) && !reflect.DeepEqual(value, before[i]) {
			s.Vars[names[i]] = value
		}
	}
	if handlerErr, ok := errors.AsType[caddyhttp.HandlerError](err); ok && handlerErr.Err != nil {
		s.Message = handlerErr.Err.Error()
	}
	if len(s.Vars) == 0 && s.Message == "" {
		return ""
	}
	text, _ := json.Marshal(s) // the values came from JSON
	return string(text)
}

// Replay sets the variables that RecordVars recorded, and returns the recorded error.
func Replay(r *http.Request, recorded string) error {
	var s ReplayVars
	if recorded == "" || json.Unmarshal([]byte(recorded), &s) != nil {
		return nil
	}
	for name, value := range s.Vars {
		caddyhttp.SetVar(r.Context(), name, value)
	}
	if s.Message == "" {
		return nil
	}
	return errors.New(s.Message)
}
