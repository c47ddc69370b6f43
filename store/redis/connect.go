package redis

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"slices"
	"time"
)

// setUpTime is how long a call may spend on getting a connection.
func (o Options) setUpTime() time.Duration { return max(time.Second, 4*o.Timeout) }

// withTimeout returns the context for one call. Each exchange with Redis gets the
// whole timeout, so that a call is not failed for having been the one to dial, log
// in and load a script.
func (s *Store) withTimeout(parent context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(parent, timeout+s.options.setUpTime())
	return perExchange{ctx, timeout}, cancel
}

// perExchange relies on go-redis asking for the deadline before each read and write.
type perExchange struct {
	context.Context
	timeout time.Duration
}

func (c perExchange) Deadline() (time.Time, bool) {
	last, _ := c.Context.Deadline()
	if next := time.Now().Add(c.timeout); next.Before(last) {
		return next, true
	}
	return last, true
}

// nodeDialer returns a dialer for the nodes of a Sentinel or Cluster deployment, or
// nil without TLS. A node's certificate must name the node or else the URL's host,
// since many deployments announce bare addresses and share one certificate.
func nodeDialer(config *tls.Config, timeout time.Duration) func(ctx context.Context, network, address string) (net.Conn, error) {
	if config == nil {
		return nil
	}
	return func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		host, _, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		names := slices.Compact([]string{host, config.ServerName})
		if net.ParseIP(host) != nil {
			slices.Reverse(names)
		}
		for _, name := range names {
			dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: timeout}, Config: config.Clone()}
			dialer.Config.ServerName = name
			conn, err = dialer.DialContext(ctx, network, address)
			if _, wrongName := errors.AsType[x509.HostnameError](err); !wrongName {
				break
			}
		}
		return conn, err
	}
}
