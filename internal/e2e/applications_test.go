package e2e

import (
	"fmt"
	"html"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// startPHP runs php-fpm on DIR/php.sock.
func startPHP(t *testing.T, c *rig.Caddy) *servers.Process {
	fpm, _ := filepath.Glob("/usr/sbin/php-fpm[0-9]*")
	if len(fpm) == 0 {
		servers.Missing(t, "php-fpm")
	}
	pool := c.Write("fpm.conf", fmt.Sprintf("[global]\nerror_log = %s/fpm.log\n[www]\nlisten = %[1]s/php.sock\npm = static\npm.max_children = 6\n"+
		"php_admin_value[error_log] = %[1]s/php.log\nphp_admin_value[opcache.revalidate_freq] = 0\n", c.Dir))
	t.Cleanup(func() {
		if t.Failed() {
			log, _ := os.ReadFile(c.Dir + "/php.log") // there is none if nothing was logged
			t.Logf("PHP's log ends:\n%s", log[max(0, len(log)-1000):])
		}
	})
	return servers.Start(t, exec.Command(fpm[0], "--nodaemonize", "--allow-to-run-as-root", "--fpm-config", pool)).Await(t, "unix", c.Dir+"/php.sock")
}

// visitor is a browser with cookies.
type visitor struct {
	*rig.Client
	cookies map[string]string
}

func newVisitor(c *rig.Client) *visitor { return &visitor{c, map[string]string{}} }

func (v *visitor) cookieLines() []string {
	var pairs []string
	for name, value := range v.cookies {
		pairs = append(pairs, name+"="+value)
	}
	if len(pairs) == 0 {
		return nil
	}
	return []string{"Cookie: " + strings.Join(pairs, "; ")}
}

func (v *visitor) send(method, path, body string, lines ...string) *rig.Response {
	r := v.Send(method, strings.TrimPrefix(path, v.Base), body, append(v.cookieLines(), lines...)...)
	for _, cookie := range (&http.Response{Header: r.Header}).Cookies() {
		v.cookies[cookie.Name] = cookie.Value
		if cookie.MaxAge < 0 {
			delete(v.cookies, cookie.Name)
		}
	}
	return r
}

func (v *visitor) get(path string) string { return v.send("GET", path, "").Body }

const formType = "Content-Type: application/x-www-form-urlencoded"

func (v *visitor) post(path, form string) *rig.Response {
	return v.send("POST", path, form, formType, "Referer: "+v.URL("/"))
}

var (
	inputTag       = regexp.MustCompile(`<input [^>]*>`)
	selected       = regexp.MustCompile(`(?s)<select [^>]*name="([^"]+)"(.*?)</select>`)
	selectedOption = regexp.MustCompile(`<option value="([^"]*)"[^>]* selected`)
	attribute      = regexp.MustCompile(`\b(type|name|value)=(?:"([^"]*)"|'([^']*)')`)
)

// filledIn returns the inputs and selections of the first form that matches a
// pattern, with some of them changed.
func filledIn(t *testing.T, page, pattern, changes string) string {
	t.Helper()
	form := url.Values{}
	markup := regexp.MustCompile(`(?s)<form [^>]*` + pattern + `.*?</form>`).FindString(page)
	require.NotEmpty(t, markup, "no form with %s in %.300s", pattern, page)
	for _, tag := range inputTag.FindAllString(markup, -1) {
		input := map[string]string{}
		for _, match := range attribute.FindAllStringSubmatch(tag, -1) {
			input[match[1]] = html.UnescapeString(match[2] + match[3])
		}
		if kind := input["type"]; input["name"] != "" && kind != "submit" && kind != "checkbox" && kind != "radio" {
			form.Set(input["name"], input["value"])
		}
	}
	for _, match := range selected.FindAllStringSubmatch(markup, -1) {
		if option := selectedOption.FindStringSubmatch(match[2]); option != nil {
			form.Set(match[1], html.UnescapeString(option[1]))
		}
	}
	changed, err := url.ParseQuery(changes)
	require.NoError(t, err)
	for name, values := range changed {
		form[name] = values
	}
	return form.Encode()
}

func find(t *testing.T, pattern, text string) string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	require.NotNil(t, match, "no %s in %.300s", pattern, text)
	return html.UnescapeString(match[1])
}
