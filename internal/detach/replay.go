package detach

import (
	"encoding/json"
	"errors"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/routes"
)

// ReplayVars is what the handlers after the cache leave behind for the access
// log and for handle_errors, which needs variables such as root. It is stored
// with the entry and replayed for requests that do not run those handlers.
type ReplayVars struct {
	Vars         map[string]any    `json:"vars,omitempty"`
	Placeholders map[string]string `json:"placeholders,omitempty"` // for deferred header directives
	Message      string            `json:"message,omitempty"`      // the text of the error that they returned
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
func RecordVars(r *http.Request, plan *routes.Plan, before []any, err error) string {
	names := plan.LaterVars
	if len(names)+len(plan.LatePlaceholders) == 0 && err == nil {
		return ""
	}
	s := ReplayVars{Vars: map[string]any{}, Placeholders: map[string]string{}}
	for _, name := range plan.LatePlaceholders {
		// A variable that earlier routes gave one visitor must not reach the next.
		i := slices.Index(names, strings.TrimPrefix(name, "http.vars."))
		unchanged := i >= 0 && reflect.DeepEqual(caddyhttp.GetVar(r.Context(), names[i]), before[i])
		if value, known := Replacer(r).GetString(name); known && !unchanged {
			s.Placeholders[name] = value
		}
	}
	for i, value := range Vars(r, names) {
		forLog := names[i] == caddyhttp.LogSkipVar || names[i] == caddyhttp.AccessLoggerNameVarKey || names[i] == caddyhttp.LogLevelVar
		if (forLog || err != nil) && !reflect.DeepEqual(value, before[i]) {
			s.Vars[names[i]] = value
		}
	}
	if handlerErr, ok := errors.AsType[caddyhttp.HandlerError](err); ok && handlerErr.Err != nil {
		s.Message = handlerErr.Err.Error()
	}
	if len(s.Vars)+len(s.Placeholders) == 0 && s.Message == "" {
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
	for name, value := range s.Placeholders {
		Replacer(r).Set(name, value)
	}
	if s.Message == "" {
		return nil
	}
	return errors.New(s.Message)
}
