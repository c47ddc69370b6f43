package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// setup is what a row asks of every server.
type setup struct {
	origin       *origin
	ttl          int // seconds; an hour if 0
	megabytes    int // 256 if 0
	tls          bool
	batched      bool // Caddy has batch_writes
	oneCore      bool
	compressed   bool   // clients take gzip, so nginx and Varnish store that
	encode       bool   // Caddy has encode in the site
	redis        bool   // Breakwater has Redis behind it
	options      string // more of Breakwater's
	redisURL     string
	responseSize int    // known in a speed row, where the peers are tuned for it
	sites        int    // Caddy has so many sites, instead of one for every host
	originCap    int    // nginx and Varnish keep to this many fetches, and nginx limits each address
	port         int    // Caddy's, if it has to be the same after a restart
	socket       string // a Unix socket on which Caddy listens too
	binary       string // the Caddy to run, if not the usual one
}

func (s *setup) lifetime() int { return cmp.Or(s.ttl, 3600) }
func (s *setup) size() int     { return cmp.Or(s.megabytes, 256) }

// server is a running cache or baseline.
type server struct {
	*servers.Process
	base, admin string
	behind      *server // another that it passes every request to
	ids         []int   // see processes
}

// peer starts a server, or returns nil if it cannot do what is asked.
type peer struct {
	name  string
	start func(*setup) *server
}

var (
	breakwater = peer{"Breakwater", startBreakwater}
	batched    = peer{"Batched", startBatched}
	peers      []peer
)

func findPeers() {
	var found []peer
	for _, p := range []struct {
		program string
		peer
	}{{"nginx", peer{"nginx", startNginx}}, {"varnishd", peer{"Varnish", startVarnish}}} {
		if servers.Find(p.program) == "" {
			fmt.Fprintf(os.Stderr, "bench: %s is not installed, so it is left out\n", p.program)
		} else if !*noPeers {
			found = append(found, p.peer)
		}
	}
	peers = wanted(append(found, peers...))
}

func wanted(list []peer) []peer {
	return slices.DeleteFunc(list, func(p peer) bool { return regexp.MustCompile(*without).MatchString(p.name) })
}

func names(list []peer) (names []string) {
	for _, p := range list {
		names = append(names, p.name)
	}
	return names
}

func (s *setup) launch(port int, program string, args ...string) *server {
	return s.launchWith(nil, port, program, args...)
}

func (s *setup) launchWith(env []string, port int, program string, args ...string) *server {
	if s.oneCore {
		program, args = "taskset", append([]string{"-c", "0", program}, args...)
	} else {
		program, args = "taskset", append([]string{"-c", "0,1", program}, args...)
	}
	cmd, home := exec.Command(program, args...), servers.Dir(running)
	cmd.Env = append(append(os.Environ(), "XDG_DATA_HOME="+home, "XDG_CONFIG_HOME="+home), env...)
	started := &server{Process: servers.Start(running, cmd).Await(running, "tcp", servers.Loopback(port)), base: "http://" + servers.Loopback(port)}
	if s.tls {
		started.base = fmt.Sprint("https://localhost:", port)
	}
	return started
}

// site returns a Caddyfile's site address, and its tls directive if it needs one.
func (s *setup) site(dir string, port int) (address, certificate string) {
	if !s.tls {
		return fmt.Sprint(":", port), ""
	}
	cert, key := servers.Certificate(running, dir)
	return fmt.Sprint("https://localhost:", port), "tls " + cert + " " + key
}

func startCaddy(s *setup, directives string) *server {
	dir, port, admin := servers.Dir(running), cmp.Or(s.port, servers.Port()), servers.Loopback(servers.Port())
	address, certificate := s.site(dir, port)
	directives = certificate + "\n" + directives
	if s.socket != "" {
		directives += "\nbind 127.0.0.1 unix/" + s.socket
	}
	if s.encode {
		directives += "\nencode"
	}
	sites := fmt.Sprintf("%s {\n%s\n}\n", address, directives)
	if s.sites > 0 {
		sites = ""
		for n := range s.sites {
			sites += fmt.Sprintf("http://%s%s {\n%s\n}\n", siteName(n), address, directives)
		}
	}
	wrappers := ""
	if s.batched {
		wrappers = "listener_wrappers {\nbatch_writes\ntls\n}"
	}
	config := fmt.Sprintf("{\nadmin %s\nauto_https disable_redirects\nskip_install_trust\ndefault_bind 127.0.0.1\nlog {\nlevel fatal\n}\n"+
		"servers {\nprotocols h1 h2\n%s\n}\n}\n%s", admin, wrappers, sites)
	started := s.launch(port, cmp.Or(s.binary, *binary), "run", "--config", servers.Write(running, dir, "Caddyfile", config))
	started.admin = "http://" + admin
	return started
}

func proxyTo(address string) string {
	return "reverse_proxy " + address + " {\ntransport http {\nkeepalive_idle_conns_per_host 256\n}\n}"
}

func startBreakwater(s *setup) *server {
	if s.redis && s.redisURL == "" {
		s.redisURL = servers.StartRedis(running).URL()
	}
	options := fmt.Sprintf("ttl %ds\nmax_size %dMB\n%s", s.lifetime(), s.size(), s.options)
	if s.redisURL != "" {
		options += "\nname bench\nstore redis " + s.redisURL
	}
	return startCaddy(s, "cache {\n"+options+"\n}\n"+proxyTo(s.origin.address))
}

func startBatched(s *setup) *server {
	s.batched = true
	return startBreakwater(s)
}

// startOtherBuild starts Breakwater from the binary that -baseline names.
func startOtherBuild(s *setup) *server {
	s.binary = *baseline
	return startBreakwater(s)
}

func startPlainCaddy(s *setup) *server { return startCaddy(s, proxyTo(s.origin.address)) }

const nginxConfig = `daemon off; worker_processes WORKERS; pid DIR/pid; error_log /dev/null; worker_rlimit_nofile 16384;
events { worker_connections 8192; }
http {
	access_log off; keepalive_requests 100000000; open_file_cache max=12000;
	OUTPUT
	gzip on; gzip_vary on; gzip_proxied any;
	client_body_temp_path DIR/body; proxy_temp_path DIR/temp; fastcgi_temp_path DIR/f; uwsgi_temp_path DIR/u; scgi_temp_path DIR/s;
	proxy_cache_path DIR/cache levels=1:2 keys_zone=cache:64m max_size=SIZEm inactive=1d use_temp_path=off;
	RATE
	upstream origin { ZONE server ORIGIN max_fails=0 max_conns=CAP; keepalive 256; keepalive_requests 100000000; }
	server {
		listen LISTEN backlog=4096;
		CERTIFICATE
		proxy_http_version 1.1; proxy_set_header Connection ""; proxy_set_header Accept-Encoding "CODING";
		location /pass { proxy_pass http://origin; }
		location / {
			proxy_pass http://origin; proxy_cache cache; proxy_cache_valid 200 TTLs; proxy_cache_valid 404 1m;
			proxy_cache_lock on; proxy_cache_background_update on; proxy_cache_revalidate on; proxy_force_ranges on;
			proxy_cache_use_stale updating error timeout invalid_header http_500 http_502 http_503 http_504;
		}
	}
}`

// nginxOutput is the fastest of the settings that were tried for each kind of response.
func nginxOutput(s *setup) string {
	switch {
	case s.tls && s.responseSize > 100_000:
		return "output_buffers 2 128k; ssl_buffer_size 64k; http2_chunk_size 16k;"
	case s.responseSize > 0 && s.responseSize < 8000:
		return "sendfile off;"
	}
	return "sendfile on; tcp_nopush on;"
}

func startNginx(s *setup) *server {
	dir, port := servers.Dir(running), servers.Port()
	listen, certificate, workers := servers.Loopback(port), "", "2"
	if s.tls {
		cert, key := servers.Certificate(running, dir)
		listen, certificate = listen+" ssl http2", fmt.Sprintf("ssl_certificate %s; ssl_certificate_key %s; ssl_protocols TLSv1.3; "+
			"ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;", cert, key) // the one that Caddy picks
	}
	if s.oneCore {
		workers = "1"
	}
	rate, zone := "", ""
	if s.originCap > 0 {
		rate = "limit_req_zone $binary_remote_addr zone=clients:10m rate=2r/s; limit_req zone=clients burst=10 nodelay;"
		zone = "zone origin 1m;" // so that the workers share the cap
	}
	coding := ""
	if s.compressed {
		coding = "gzip"
	}
	config := strings.NewReplacer("OUTPUT", nginxOutput(s), "CODING", coding, "RATE", rate, "ZONE", zone, "CAP", strconv.Itoa(s.originCap), "WORKERS", workers, "DIR", dir, "SIZE", strconv.Itoa(s.size()), "ORIGIN", s.origin.address,
		"LISTEN", listen, "CERTIFICATE", certificate, "TTL", strconv.Itoa(s.lifetime())).Replace(nginxConfig)
	return s.launch(port, servers.Find("nginx"), "-e", "/dev/null", "-c", servers.Write(running, dir, "nginx.conf", config))
}

const varnishConfig = `vcl 4.1;
backend default { .host = "%s"; %s }
sub vcl_recv {
	unset req.http.Cookie;
	if (req.url ~ "^/pass") { return (pass); }
}
sub vcl_backend_response {
	if (beresp.status >= 500 && bereq.is_bgfetch) { return (abandon); }
	if (beresp.http.Content-Type ~ "^text/") { set beresp.do_gzip = %t; }
}`

func startVarnish(s *setup) *server {
	if s.tls {
		return nil
	}
	dir, port := servers.Dir(running), servers.Port()
	// Each of two pools has threads ready for the load. More would slow its turns, which wake them all.
	threads := "500"
	if s.responseSize > 0 {
		threads = "40"
	}
	limit := ""
	if s.originCap > 0 {
		limit = fmt.Sprintf(".max_connections = %d;", s.originCap)
	}
	started := s.launch(port, servers.Find("varnishd"), "-F", "-j", "none", "-n", filepath.Join(dir, "work"), "-a", servers.Loopback(port), "-T", "none",
		"-f", servers.Write(running, dir, "default.vcl", fmt.Sprintf(varnishConfig, s.origin.address, limit, s.compressed)),
		"-s", fmt.Sprintf("malloc,%d", s.size()*1e6), "-t", strconv.Itoa(s.lifetime()),
		"-p", "default_grace=3600", "-p", "thread_pool_min="+threads, "-p", "listen_depth=4096",
		"-p", "vsl_mask=-ReqHeader,-ReqUnset,-RespHeader,-RespUnset,-Timestamp,-VCL_call,-VCL_return") // the others keep no log
	servers.Until(running, "Varnish's child runs", func() bool { return strings.Contains(started.Output(), "Child starts") })
	return started
}

// behindCaddy is what a Caddy user would otherwise run.
var behindCaddy = peer{"Varnish behind Caddy", func(s *setup) *server {
	inner := *s
	inner.tls = false
	varnish := startVarnish(&inner)
	front := startCaddy(s, "reverse_proxy "+strings.TrimPrefix(varnish.base, "http://")+
		" {\ntransport http {\nkeepalive_idle_conns_per_host 256\ncompression off\n}\n}")
	front.behind = varnish
	return front
}}

func addCaddyPeer(description string) error {
	parts := strings.Split(description, ",")
	if len(parts) != 3 {
		return errors.New("write name,binary,Caddyfile")
	}
	peers = append(peers, peer{parts[0], func(s *setup) *server {
		port := servers.Port()
		address, certificate := s.site(servers.Dir(running), port)
		env := []string{
			"SITE=" + address, "TLS=" + certificate, fmt.Sprint("PORT=", port), "ORIGIN=" + s.origin.address,
			fmt.Sprint("TTL=", s.lifetime(), "s"), "CADDY_ADMIN=" + servers.Loopback(servers.Port()),
		}
		return s.launchWith(env, port, parts[1], "run", "--adapter", "caddyfile", "--config", parts[2])
	}})
	return nil
}
