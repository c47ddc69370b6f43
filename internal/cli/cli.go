// Package cli is the `caddy cache` command.
package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"
)

// Register adds the command to Caddy's.
func Register() {
	caddycmd.RegisterCommand(caddycmd.Command{
		Name:  "cache",
		Short: "Shows and manages the HTTP cache",
		Long: `
Shows what the cache is doing, and purges, checks or warms it.

The commands talk to a running Caddy through its admin API. If that is not at
the default address, give --address, or --config to read it from a config file.`,
		CobraFunc: Build,
	})
}

// Build adds the flags and subcommands to the `cache` command.
func Build(root *cobra.Command) {
	c := &client{}
	flags := root.PersistentFlags()
	flags.StringVar(&c.address, "address", "", "Address of Caddy's admin API, if not the default")
	flags.StringVarP(&c.config, "config", "c", "", "Config file from which to read the admin address")
	flags.StringVarP(&c.adapter, "adapter", "a", "", "Name of the config adapter to apply to --config")
	flags.BoolVar(&c.json, "json", false, "Print JSON")
	root.Args = cobra.NoArgs
	root.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	root.AddCommand(
		statsCommand(c), uncachedCommand(c), listCommand(c), inspectCommand(c), purgeCommand(c),
		bloomCommand(c), checkCommand(c), warmCommand(c), dashboardCommand(c),
	)
}

// client reaches the admin API, and prints its answers.
type client struct {
	address, config, adapter string
	json                     bool
}

// forward makes one request. For an error it also returns the status, if Caddy gave one.
func (c *client) forward(method, uri string, body io.Reader) (answer []byte, status int, err error) {
	response, err := caddycmd.AdminAPIRequest(c.address, method, uri, http.Header{"Connection": {"close"}}, body)
	if err != nil {
		status, err = c.explain(err)
		return nil, status, err
	}
	defer response.Body.Close()
	answer, err = io.ReadAll(response.Body)
	return answer, response.StatusCode, err
}

// explain takes the API's own message out of the text that Caddy wraps it in.
func (c *client) explain(err error) (int, error) {
	_, rest, answered := strings.Cut(err.Error(), "caddy responded with error: HTTP ")
	if !answered {
		return http.StatusBadGateway, fmt.Errorf("no answer from Caddy at %s (is it running? see --address): %w", c.address, err)
	}
	code, body, _ := strings.Cut(rest, ": ")
	status, _ := strconv.Atoi(code)
	var message struct{ Error string }
	if json.Unmarshal([]byte(body), &message) != nil || message.Error == "" {
		return status, fmt.Errorf("the Caddy at %s answered %s; was it built with this module?", c.address, code)
	}
	return status, errors.New(printable(message.Error))
}

func (c *client) locate() (err error) {
	c.address, err = caddycmd.DetermineAdminAPIAddress(c.address, nil, c.config, c.adapter)
	return err
}

// ask calls the API, with a POST if there is a request.
func (c *client) ask(uri string, request, answer any) error {
	if err := c.locate(); err != nil {
		return err
	}
	method, body := http.MethodGet, io.Reader(nil)
	if request != nil {
		text, err := json.Marshal(request)
		if err != nil {
			return err
		}
		method, body = http.MethodPost, bytes.NewReader(text)
	}
	text, _, err := c.forward(method, uri, body)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, answer)
}
