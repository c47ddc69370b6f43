package breakwater

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/internal/batch"
)

func init() {
	caddy.RegisterModule(BatchWrites{})
	caddy.OnExit(drainWrites) // the last config may no longer have the wrapper
}

// writeBuffers is shared by all servers and configs, and holds 32 MiB at most.
var writeBuffers = batch.NewPool(512)

// BatchWrites is a listener wrapper that merges the small writes of a response into
// few system calls. It has no options. On a server with TLS, it must be listed
// before the `tls` wrapper.
type BatchWrites struct{}

// CaddyModule returns the Caddy module information.
func (BatchWrites) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "caddy.listeners.batch_writes", New: func() caddy.Module { return new(BatchWrites) }}
}

// UnmarshalCaddyfile implements caddyfile.Unmarshaler.
func (*BatchWrites) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	hasMore := d.Next()
	if hasMore {
		return d.Errf("batch_writes takes no arguments or options, but has %q", d.Val())
	}
	return nil
}

// Provision checks the wrapper's place among the server's others.
func (*BatchWrites) Provision(ctx caddy.Context) error {
	server, _ := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	if server == nil {
		return errors.New("batch_writes works only in the listener_wrappers of an HTTP server")
	}
	if len(server.TLSConnPolicies) > 0 && batchesAboveTLS(server) {
		return fmt.Errorf("batch_writes must come before tls on the server at %v, or it would hide TLS from HTTP/2: "+
			"in listener_wrappers, write batch_writes and then tls", server.Listen)
	}
	server.RegisterOnStop(func(grace context.Context) error {
		if caddy.Exiting() {
			drainWrites(grace)
		}
		return nil
	})
	return nil
}

// batchesAboveTLS reads the list of wrappers, which Caddy keeps until it has loaded
// them all. A list that does not name tls has it first.
func batchesAboveTLS(server *caddyhttp.Server) bool {
	var names []string
	for _, raw := range server.ListenerWrappersRaw {
		var module struct{ Wrapper string }
		_ = json.Unmarshal(raw, &module) // Caddy reports a malformed one
		names = append(names, module.Wrapper)
	}
	return slices.Contains(names[slices.Index(names, "tls")+1:], "batch_writes")
}

// WrapListener implements caddy.ListenerWrapper.
func (*BatchWrites) WrapListener(l net.Listener) net.Listener { return writeBuffers.Listener(l) }

var drained sync.Once

// drainWrites keeps the process from ending with bytes that net/http counts as sent.
func drainWrites(grace context.Context) {
	drained.Do(func() {
		logger := caddy.Log().Named("batch_writes")
		if n := writeBuffers.Lent(); n > 0 {
			logger.Info("waiting for clients to read the ends of their responses", zap.Int64("clients", n))
		}
		ctx, cancel := context.WithTimeout(grace, batch.Linger)
		defer cancel()
		if err := writeBuffers.Drain(ctx); err != nil {
			logger.Warn("some clients did not read the ends of their responses in time", zap.Error(err))
		}
	})
}

var (
	_ caddy.ListenerWrapper = (*BatchWrites)(nil)
	_ caddy.Provisioner     = (*BatchWrites)(nil)
	_ caddyfile.Unmarshaler = (*BatchWrites)(nil)
)
