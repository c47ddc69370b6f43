package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
	"go.uber.org/zap"
)

// Options say which Redis to use, and how.
type Options struct {
	URL     string
	Prefix  string
	Timeout time.Duration
	// Directory keeps the purges that wait for Redis. If it is empty, they are
	// kept under Caddy's data directory.
	Directory string
}

// Address is the URL without credentials, fit for logs and the API.
func (o Options) Address() string {
	u, err := url.Parse(o.URL)
	if err != nil {
		return ""
	}
	u.User, u.RawQuery = nil, ""
	return u.String()
}

// fleet names the fleet that the options join, whatever the credentials.
func (o Options) fleet() string {
	var query url.Values
	if u, err := url.Parse(o.URL); err == nil {
		query = u.Query()
	}
	return digest(fmt.Sprintf("%q", []string{o.Address(), query.Get("master_name"), query.Get("db"), o.Prefix}))
}

func (o Options) pendingDirectory() string {
	return filepath.Join(cmp.Or(o.Directory, filepath.Join(caddy.AppDataDir(), "breakwater", "pending")), o.fleet())
}

// Replicated reports whether the URL names a Sentinel or Cluster deployment.
func (o Options) Replicated() bool {
	scheme, _, _ := strings.Cut(o.URL, "://")
	return strings.Contains(scheme, "+")
}

// CheckURL reports what is wrong with a Redis URL, without repeating it.
func CheckURL(text string) error {
	_, err := parseURL(Options{URL: text})
	return err
}

// socketTimeout is only a backstop: every call has a shorter deadline of its own.
const socketTimeout = 2 * time.Minute

// protocol is 2, because under 3 go-redis spends a system call on looking for pushed
// messages before each command.
const protocol = 2

// parseURL returns a function that makes the client, which connects lazily.
// Retries are off: go-redis would otherwise wait many seconds for a dead server.
func parseURL(o Options) (func() goredis.UniversalClient, error) {
	u, err := url.Parse(o.URL)
	if err != nil {
		return nil, errors.New("the URL is malformed; write redis://user:password@host:6379, with special characters in the password percent-encoded")
	}
	scheme, topology, _ := strings.Cut(u.Scheme, "+")
	u.Scheme = scheme
	dialTimeout := o.setUpTime()
	noNotifications := &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	switch overTCP := scheme == "redis" || scheme == "rediss"; {
	case topology == "" && (overTCP || scheme == "unix"):
		c, err := goredis.ParseURL(u.String())
		return func() goredis.UniversalClient {
			c.MaxRetries, c.DialerRetries, c.DialTimeout, c.MaintNotificationsConfig = -1, 1, dialTimeout, noNotifications
			c.Protocol = cmp.Or(c.Protocol, protocol)
			c.ContextTimeoutEnabled, c.ReadTimeout, c.WriteTimeout, c.DisableIdentity = true, socketTimeout, socketTimeout, true
			return goredis.NewClient(c)
		}, err
	case topology == "sentinel" && overTCP:
		c, err := goredis.ParseFailoverURL(u.String())
		if err == nil && c.MasterName == "" {
			err = errors.New("the master's name is missing; add ?master_name=<name>")
		}
		return func() goredis.UniversalClient {
			c.MaxRetries, c.DialerRetries, c.DialTimeout = -1, 1, dialTimeout
			c.Protocol = cmp.Or(c.Protocol, protocol)
			c.ContextTimeoutEnabled, c.ReadTimeout, c.WriteTimeout, c.DisableIdentity = true, socketTimeout, socketTimeout, true
			c.RouteByLatency, c.RouteRandomly, c.ReplicaOnly = false, false, false
			c.Dialer = nodeDialer(c.TLSConfig, dialTimeout)
			return goredis.NewFailoverClient(c)
		}, err
	case topology == "cluster" && overTCP:
		c, err := goredis.ParseClusterURL(u.String())
		return func() goredis.UniversalClient {
			c.MaxRetries, c.DialerRetries, c.DialTimeout, c.MaintNotificationsConfig = -1, 1, dialTimeout, noNotifications
			c.Protocol = cmp.Or(c.Protocol, protocol)
			// Reloads of the slot map have no deadline but this one.
			c.ContextTimeoutEnabled, c.ReadTimeout, c.WriteTimeout, c.DisableIdentity = true, 5*dialTimeout, 5*dialTimeout, true
			c.RouteByLatency, c.RouteRandomly, c.ReadOnly = false, false, false
			c.Dialer = nodeDialer(c.TLSConfig, dialTimeout)
			return goredis.NewClusterClient(c)
		}, err
	}
	return nil, errors.New("the URL must start with redis://, rediss://, unix://, redis+sentinel:// or redis+cluster://")
}

// explain names the commonest causes of a failure in an operator's words.
func explain(err error) string {
	switch text := err.Error(); {
	case goredis.IsAuthError(err) || strings.Contains(text, "WRONGPASS") || strings.Contains(text, "NOAUTH"):
		return "wrong or missing password or user name"
	case strings.Contains(text, "NOPERM") || strings.Contains(text, "can't access") || strings.Contains(text, "can't publish"):
		return "the ACL user lacks a permission"
	case strings.Contains(text, "OOM"):
		return "out of memory"
	case strings.Contains(text, "READONLY"):
		return "read-only"
	case errors.Is(err, context.DeadlineExceeded) || strings.Contains(text, "timeout"):
		return "no answer in time"
	}
	return "unreachable or failing"
}

// libraryLog demotes go-redis's line for each failed dial. The store logs one
// line for a whole outage.
type libraryLog struct{}

func (libraryLog) Printf(_ context.Context, format string, args ...any) {
	if entry := caddy.Log().Named("cache.redis").Check(zap.DebugLevel, "go-redis"); entry != nil {
		entry.Write(zap.String("message", fmt.Sprintf(format, args...)))
	}
}

func init() { goredis.SetLogger(libraryLog{}) }
