package routes

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	maphandler "github.com/caddyserver/caddy/v2/modules/caddyhttp/map"

	"github.com/breakwater-cache/breakwater/internal/names"
)

// fixedNames are Caddy's placeholders in the namespaces that CheckPlaceholder
// checks, apart from those that end in a name or a number of the user's choice.
var fixedNames = slices.Concat(
	prefixed("http.request.", `method scheme proto proto_name host port hostport local local.host local.port
		remote remote.host remote.port duration duration_ms uuid body body_base64
		uri uri_escaped uri.path uri.path_escaped uri.path.file uri.path.dir uri.path.file.base uri.path.file.ext
		uri.query uri.query_escaped uri.prefixed_query
		orig_method orig_uri orig_uri.path orig_uri.path.file orig_uri.path.file_escaped orig_uri.path.dir
		orig_uri.query orig_uri.prefixed_query`),
	prefixed(tlsPrefix, `version cipher_suite resumed proto proto_mutual server_name ech
		client.fingerprint client.public_key client.public_key_sha256 client.issuer client.serial client.subject
		client.certificate_pem client.certificate_der_base64
		client.san.dns_names client.san.emails client.san.ips client.san.uris`),
	prefixed("system.", "hostname slash os wd arch"),
	prefixed("time.", "now now.http now.rfc3339 now.common_log now.year now.unix now.unix_ms"),
)

const tlsPrefix = "http.request.tls."

var (
	checkedNamespace = regexp.MustCompile(`^(http\.request|http\.response|system|time)(\.|$)`)
	openName         = regexp.MustCompile(`^http\.response\.header\..+$|^http\.request\.(` +
		`(header|cookie|uri\.query)\..+|` +
		`(host\.labels|uri\.path|orig_uri\.path|tls\.client\.san\.(dns_names|emails|ips|uris))\.\d+|` +
		`remote\.host/\d+(,\d+)?)$`)
	// otherNamespace matches the rest of Caddy's placeholders, whose names depend on the config.
	otherNamespace = regexp.MustCompile(`^(env|file)\.|^http\.(vars|regexp|matchers|url_pattern|auth|reverse_proxy|error|intercept|handlers|shutting_down|time_until_shutdown)\b`)
)

// mistakes maps what people write after "http.request." to what they mean. An
// entry that ends in a dot is a prefix.
var mistakes = map[string]string{
	"remote_ip": "http.request.remote.host", "remote.ip": "http.request.remote.host", "remote_addr": "http.request.remote.host",
	"client_ip": "http.vars.client_ip", "ip": "http.vars.client_ip", "hostname": "http.request.host",
	"url": "http.request.uri", "path": "http.request.uri.path", "query": "http.request.uri.query", "protocol": "http.request.proto",
	"id": "http.request.uuid", "user_agent": "http.request.header.User-Agent", "referer": "http.request.header.Referer",
	"headers.": "http.request.header.", "cookies.": "http.request.cookie.", "query.": "http.request.uri.query.",
	"path.": "http.request.uri.path.", "labels.": "http.request.host.labels.", "vars.": "http.vars.",
	"orig_uri.query.": "http.request.uri.query.",
}

func prefixed(prefix, words string) (names []string) {
	for word := range strings.FieldsSeq(words) {
		names = append(names, prefix+word)
	}
	return names
}

// Placeholders returns the names of the placeholders in text, without braces.
func Placeholders(text string) (names []string) {
	for _, match := range placeholderPattern.FindAllStringSubmatch(text, -1) {
		names = append(names, match[1])
	}
	return names
}

// CheckPlaceholder rejects a name, given without braces, that is in one of
// Caddy's own namespaces but is not one of its placeholders. Any other name
// passes, since a map or a plugin may define it.
func CheckPlaceholder(name string) error {
	folded := name
	if strings.HasPrefix(name, tlsPrefix) {
		folded = strings.ToLower(name) // Caddy ignores the case of these alone
	}
	if !checkedNamespace.MatchString(name) || slices.Contains(fixedNames, folded) || openName.MatchString(folded) {
		return nil
	}
	if meant := suggest(name); meant != "" {
		return fmt.Errorf("{%s} is not a placeholder; did you mean {%s}?", name, meant)
	}
	return fmt.Errorf("{%s} is not a placeholder; check its spelling", name)
}

// suggest returns the placeholder that a wrong name probably stands for, or "".
func suggest(name string) (meant string) {
	rest := strings.TrimPrefix(name, "http.request.")
	for wrong, right := range mistakes {
		if tail, ok := strings.CutPrefix(rest, wrong); ok && (tail != "") == strings.HasSuffix(wrong, ".") {
			return right + tail
		}
	}
	nearest := 3 // names further apart than two edits are not typos
	for _, known := range fixedNames {
		if distance := names.Distance(strings.ToLower(name), known); distance < nearest {
			meant, nearest = known, distance
		}
	}
	return meant
}

// CheckPlaceholders finds a placeholder in text that nothing before the cache
// can have set. It would be empty for every request.
func (p *Plan) CheckPlaceholders(text string) error {
	for _, name := range Placeholders(text) {
		if slices.ContainsFunc(p.Maps, func(m *maphandler.Handler) bool { return slices.Contains(m.Destinations, name) }) {
			continue
		}
		if err := CheckPlaceholder(name); err != nil {
			return err
		}
		if !checkedNamespace.MatchString(name) && !otherNamespace.MatchString(name) && !p.unplaced && !p.afterPlugin {
			return fmt.Errorf("{%s} is not a placeholder, nor the output of a map before the cache; check its spelling", name)
		}
	}
	return nil
}
