// Command caddy is Caddy with Breakwater and the floor, so that the two are
// compared in one binary.
package main

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"os"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/breakwater-cache/breakwater"
)

// Floor writes a recorded response: ready headers and ready bytes. No handler
// inside Caddy can do less.
type Floor struct {
	File string `json:"file"`

	status int
	names  []string
	values [][]string
	body   []byte
}

// CaddyModule returns the Caddy module information.
func (*Floor) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.floor", New: func() caddy.Module { return new(Floor) }}
}

// Provision implements caddy.Provisioner.
func (f *Floor) Provision(caddy.Context) error {
	recorded, err := os.ReadFile(f.File)
	if err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(recorded)), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	for name, values := range response.Header {
		f.names, f.values = append(f.names, name), append(f.values, values)
	}
	f.status = response.StatusCode
	f.body, err = io.ReadAll(response.Body)
	return err
}

func (f *Floor) ServeHTTP(w http.ResponseWriter, _ *http.Request, _ caddyhttp.Handler) error {
	header := w.Header()
	delete(header, "Server")
	for i, name := range f.names {
		header[name] = f.values[i]
	}
	w.WriteHeader(f.status)
	if len(f.body) > 0 {
		_, _ = w.Write(f.body)
	}
	return nil
}

func main() {
	caddy.RegisterModule(new(Floor))
	httpcaddyfile.RegisterHandlerDirective("floor", func(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		var f Floor
		h.Next()
		complete := h.AllArgs(&f.File)
		if !complete {
			return nil, h.ArgErr()
		}
		return &f, nil
	})
	httpcaddyfile.RegisterDirectiveOrder("floor", httpcaddyfile.Before, "respond")
	caddycmd.Main()
}
