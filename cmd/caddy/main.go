// Command caddy is standard Caddy plus Breakwater.
package main

import (
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/breakwater-cache/breakwater"
)

func main() {
	caddycmd.Main()
}
