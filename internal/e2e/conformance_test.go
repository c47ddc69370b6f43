package e2e

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

var conformance = flag.Bool("conformance", false, "install http-cache-tests from npm and run it")

// exceptions are the required tests that need not pass. docs/http.md says why.
var exceptions = strings.Fields(`
	age-parse-nonnumeric age-parse-negative age-parse-float age-parse-prefix-twoline age-parse-dup-0 age-parse-dup-0-twoline
	age-parse-dup-old age-parse-parameter age-parse-numeric-parameter
	stale-close-must-revalidate stale-close-proxy-revalidate stale-close-no-cache stale-close-s-maxage=2
	304-etag-update-response-Content-Encoding 304-etag-update-response-Content-MD5 304-etag-update-response-Content-Range
	304-etag-update-response-ETag 304-etag-update-response-Set-Cookie
	surrogate-fresh-cc-nostore headers-store-Set-Cookie headers-store-Transfer-Encoding`)

// The suite's server would listen on every interface.
const onLoopback = `const { Server } = require("net"); const listen = Server.prototype.listen;
Server.prototype.listen = function (port) { return listen.call(this, port, "127.0.0.1") }`

const listTests = `import suites from "./tests/index.mjs"; import surrogate from "./tests/surrogate-control.mjs";
console.log(JSON.stringify([...suites, surrogate].flatMap((suite) => suite.tests).filter((test) => !test.browser_only)))`

type suiteTest struct {
	ID, Kind  string
	DependsOn []string `json:"depends_on"`
}

func TestConformance(t *testing.T) {
	if !*conformance {
		t.Skip("give -conformance to run it")
	}
	dir, port := servers.Dir(t), servers.Port()
	output, err := exec.Command(servers.Need(t, "npm"), "install", "--prefix", dir, "--ignore-scripts", "--no-audit", "http-cache-tests@0.4.5").CombinedOutput()
	require.NoError(t, err, string(output))
	c := rig.New(t, rig.NewOrigin(t)).Spawn("cache { heuristic 1d; ignore_request_headers * }; reverse_proxy " + servers.Loopback(port))
	node := func(args ...string) *exec.Cmd {
		cmd := exec.Command("node", append([]string{"--no-warnings"}, args...)...)
		cmd.Dir = dir + "/node_modules/http-cache-tests"
		cmd.Env = append(os.Environ(), "npm_config_protocol=http", fmt.Sprint("npm_config_port=", port),
			"npm_config_pidfile="+dir+"/pid", "npm_config_base="+c.Base, "npm_package_config_id=")
		return cmd
	}
	read := func(cmd *exec.Cmd, into any) {
		output, err := cmd.Output()
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(output, into))
	}
	servers.Start(t, node("--require", servers.Write(t, dir, "loopback.cjs", onLoopback), "server/server.mjs")).Await(t, "tcp", servers.Loopback(port))
	var tests []suiteTest
	var results map[string]any
	read(node("--input-type=module", "--eval", listTests), &tests)
	read(node("cli.mjs"), &results)

	var passes func(id string) bool
	passes = func(id string) bool {
		i := slices.IndexFunc(tests, func(test suiteTest) bool { return test.ID == id })
		return results[id] == true && !slices.ContainsFunc(tests[i].DependsOn, func(id string) bool { return !passes(id) })
	}
	passed, total := map[string]int{}, map[string]int{}
	for _, test := range tests {
		kind := cmp.Or(test.Kind, "required")
		total[kind]++
		switch {
		case passes(test.ID):
			passed[kind]++
		case kind == "required" && !slices.Contains(exceptions, test.ID):
			t.Errorf("%s: %v", test.ID, results[test.ID])
		case kind != "check":
			t.Logf("%s, not passed: %s", kind, test.ID)
		}
	}
	t.Logf("passed %d of %d required and %d of %d optimal tests", passed["required"], total["required"], passed["optimal"], total["optimal"])
	assert.GreaterOrEqual(t, passed["optimal"], 80)
}
