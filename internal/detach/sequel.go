package detach

import (
	"encoding/json"
	"errors"
	"net/http"
	"reflect"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Sequel is what later handlers leave for those that run after the response:
// the access log, and handle_errors, which needs their root. A request that is
// served without running them gets it from the stored entry.
type Sequel struct {
	Vars    map[string]any `json:"vars,omitempty"`
	Message string         `json:"message,omitempty"` // of the error
}

// Vars returns the values that these variables have now.
func Vars(r *http.Request, names []string) []any {
	var values []any
	for _, name := range names {
		values = append(values, caddyhttp.GetVar(r.Context(), name))
	}
	return values
}

// RecordSequel returns the sequel of a request whose variables had the values
// in before, or "" if there is none. err is what its handlers returned.
func RecordSequel(r *http.Request, names []string, before []any, err error) string {
	if len(names) == 0 && err == nil {
		return ""
	}
	s := Sequel{Vars: map[string]any{}}
	for i, value := range Vars(r, names) {
		forLog := names[i] == caddyhttp.LogSkipVar || names[i] == caddyhttp.AccessLoggerNameVarKey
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

// ReplaySequel sets a recorded sequel's variables, and returns its error message.
func ReplaySequel(r *http.Request, recorded string) error {
	var s Sequel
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
