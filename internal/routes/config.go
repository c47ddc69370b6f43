package routes

import (
	"cmp"
	"context"
	"encoding"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/caddyauth"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/fileserver"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
)

// configReader recovers the configuration of provisioned modules as maps, lists
// and scalars. json.Marshal cannot, because Caddy erases the JSON of a nested
// module as it loads it. The reader touches only settings and loaded modules,
// which do not change while requests run.
type configReader struct {
	tree
	groups  []string // in order of appearance, which stands in for the adapter's numbers
	modules []any    // every module that has been read
	inside  []any    // pointers that are being read, to stop at a cycle
}

// moduleKey holds a module's name among its settings.
const moduleKey = "@module"

// tuning lists the fields of Caddy's own modules that cannot change a response.
// Their durations, which are all timeouts and intervals, are left out as well.
var tuning = strings.Fields("LoadBalancing HealthChecks CB MaxRequests RequestBuffers ResponseBuffers " +
	"StreamBufferSize VerboseLogs KeepAlive MaxConnsPerHost ReadBufferSize WriteBufferSize CaptureStderr HashCache")

// placeholdersIn returns the names of the placeholders in a module's
// configuration, and in that of the modules inside it.
func placeholdersIn(config any) []string {
	return Placeholders(encode(new(configReader).read(config)))
}

// modulesIn returns a module and the modules inside it.
func modulesIn(module any) []any {
	var c configReader
	c.read(module)
	return c.modules
}

// encode writes what a configReader returned, with map keys in order.
func encode(config any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(config) // the reader returns only strings, and maps and lists of them
	return text.String()
}

func (c *configReader) read(config any) any { return c.value(reflect.ValueOf(config)) }

func (c *configReader) value(v reflect.Value) any {
	switch v.Kind() {
	case reflect.Invalid, reflect.Func, reflect.Chan, reflect.UnsafePointer:
		return nil
	case reflect.Interface:
		return c.value(v.Elem())
	case reflect.Pointer:
		return c.pointer(v)
	case reflect.Struct:
		return c.structure(v)
	case reflect.Slice, reflect.Array:
		return c.list(v)
	case reflect.Map:
		entries := map[string]any{}
		for key, value := range v.Seq2() {
			entries[fmt.Sprint(key)] = c.value(value)
		}
		return entries
	case reflect.String:
		return v.String()
	}
	return fmt.Sprint(v)
}

func (c *configReader) pointer(v reflect.Value) any {
	target := v.Interface()
	if v.IsNil() || slices.Contains(c.inside, target) {
		return nil
	}
	c.inside = append(c.inside, target)
	config := c.value(v.Elem())
	c.inside = c.inside[:len(c.inside)-1]
	if _, isModule := target.(caddy.Module); !isModule {
		return config
	}
	c.modules = append(c.modules, target)
	settings, isMap := config.(map[string]any)
	if !isMap || v.Elem().Kind() != reflect.Struct {
		settings = map[string]any{"values": config}
	}
	settings[moduleKey] = caddy.GetModuleID(target)
	return settings
}

func (c *configReader) list(v reflect.Value) any {
	if v.Kind() == reflect.Slice && v.IsNil() {
		return nil // a header matcher tells nil from empty
	}
	switch list := v.Interface().(type) {
	case json.RawMessage:
		return string(list)
	case caddyhttp.RouteList:
		return c.routes(list, nil)
	}
	items := make([]any, v.Len())
	for i := range items {
		items[i] = c.value(v.Index(i))
	}
	switch v.Interface().(type) {
	case caddyhttp.MatcherSet, caddyhttp.MatchHost, reverseproxy.UpstreamPool:
		// The order of these means nothing, and Caddy loads a matcher set in random order.
		slices.SortFunc(items, func(a, b any) int { return strings.Compare(encode(a), encode(b)) })
	}
	return items
}

func (c *configReader) structure(v reflect.Value) any {
	if !v.CanAddr() {
		addressable := reflect.New(v.Type()).Elem()
		addressable.Set(v)
		v = addressable
	}
	settings := c.fields(v)
	switch typed := v.Addr().Interface().(type) {
	case *caddyhttp.MatchNot:
		settings["sets"] = c.read(typed.MatcherSets)
	case *caddyauth.HTTPBasicAuth:
		settings["accounts"] = c.read(typed.Accounts)
	case *fileserver.FileServer:
		settings["hide"] = c.read(hiddenByOperator(typed.Hide))
	case *reverseproxy.HTTPTransport:
		settings["network_proxy"] = networkProxy(typed)
	case json.Marshaler, encoding.TextMarshaler:
		// A type such as a regular expression has its settings in private fields.
		if len(settings) == 0 {
			text, _ := json.Marshal(typed) // one that fails has nothing to show
			return string(text)
		}
	}
	return settings
}

// fields returns a struct's settings, and the modules that it has loaded.
func (c *configReader) fields(v reflect.Value) map[string]any {
	settings := map[string]any{}
	ofCaddy := strings.HasPrefix(v.Type().PkgPath(), "github.com/caddyserver/caddy/")
	loads := loadsModules(v.Type())
	for field, value := range v.Fields() {
		if ofCaddy && (slices.Contains(tuning, field.Name) || field.Type == reflect.TypeFor[caddy.Duration]()) {
			continue
		}
		// This lifts reflect's ban on reading a private field.
		value = reflect.NewAt(field.Type, value.Addr().UnsafePointer()).Elem()
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		embedded := field.Anonymous && field.Type.Kind() == reflect.Struct
		switch {
		case name == "-" || !field.IsExported() && !embedded || isState(field, v.Type()):
			if loads && holdsModules(value) {
				settings[field.Name] = c.value(value)
			}
		case value.Kind() == reflect.Struct || !value.IsZero():
			settings[cmp.Or(name, field.Name)] = c.value(value)
		}
	}
	return settings
}

// isState reports whether an exported field is run-time state that a plugin has
// not marked as such: a reference with no JSON tag, beside fields that have one.
func isState(field reflect.StructField, owner reflect.Type) bool {
	kind := field.Type.Kind()
	if field.Anonymous || field.Tag.Get("json") != "" || kind != reflect.Pointer && kind != reflect.Interface && kind != reflect.Map {
		return false
	}
	for other := range owner.Fields() {
		if other.Tag.Get("json") != "" {
			return true
		}
	}
	return false
}

// loadsModules reports whether a struct has a field for the JSON of a nested module.
func loadsModules(t reflect.Type) bool {
	for field := range t.Fields() {
		if strings.Contains(field.Tag.Get("caddy"), "namespace=") {
			return true
		}
	}
	return false
}

// holdsModules reports whether a field keeps loaded modules. Modules of a
// namespace are kept as an interface, or in lists or maps of one. The type is
// checked first, so that other fields, which may be changing, are not read.
func holdsModules(v reflect.Value) bool {
	element := v.Type()
	for depth := 0; depth < 2 && (element.Kind() == reflect.Slice || element.Kind() == reflect.Map); depth++ {
		element = element.Elem()
	}
	if element.Kind() != reflect.Interface || element == reflect.TypeFor[error]() {
		return false
	}
	if v.Kind() == reflect.Interface {
		_, isModule := v.Interface().(caddy.Module)
		_, isApp := v.Interface().(caddy.App)
		return isModule && !isApp
	}
	for _, item := range v.Seq2() {
		if !holdsModules(item) {
			return false
		}
	}
	return v.Len() > 0
}

// networkProxy returns the forward proxy that a transport uses, and the
// placeholders that choose it. Caddy keeps only a function, so this calls it.
// The request is for localhost, to which the HTTP_PROXY variable never applies.
func networkProxy(transport *reverseproxy.HTTPTransport) (config []any) {
	if transport.Transport == nil || transport.Transport.Proxy == nil {
		return nil
	}
	repl := caddy.NewEmptyReplacer()
	repl.Map(func(name string) (any, bool) {
		if variable, ok := strings.CutPrefix(name, "env."); ok {
			return os.Getenv(variable), true
		}
		config = append(config, "{"+name+"}")
		return "1", true // valid as a host, a port or a user
	})
	probe := &http.Request{URL: &url.URL{Scheme: "http", Host: "localhost"}, Header: http.Header{}}
	proxy, err := transport.Transport.Proxy(probe.WithContext(context.WithValue(context.Background(), caddy.ReplacerCtxKey, repl)))
	if err == nil && proxy != nil {
		config = append(config, proxy.String())
	}
	return config
}
