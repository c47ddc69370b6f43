package cli

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/dashboard"
	"github.com/breakwater-cache/breakwater/internal/purge"
)

func purgeCommand(c *client) *cobra.Command {
	var request purge.Request
	var prefix, tag, host bool
	cmd := &cobra.Command{
		Use:   "purge [--prefix|--tag|--host|--all] [--soft] <url>...",
		Short: "Removes pages from the cache, on every node",
		Example: `  caddy cache purge https://example.com/about/
  caddy cache purge --prefix example.com/blog/
  caddy cache purge --tag --soft post-42 home
  caddy cache purge --all`,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case request.All == (len(args) > 0):
				return errors.New("give what to purge, or --all alone")
			case prefix:
				request.Prefixes = args
			case tag:
				request.Tags = args
			case host:
				request.Hosts = args
			default:
				request.URLs = args
			}
			var result purge.Result
			if err := c.ask("/cache/purge", request, &result); err != nil {
				return err
			}
			return c.show(cmd, result, func(p page) {
				if result.Pending {
					p.line("%s.", result.Note)
				} else {
					p.line("Purged.")
				}
			})
		},
	}
	cmd.Flags().BoolVar(&prefix, "prefix", false, "Purge every URL that starts with an argument")
	cmd.Flags().BoolVar(&tag, "tag", false, "Purge every response with one of these tags")
	cmd.Flags().BoolVar(&host, "host", false, "Purge every URL of these hosts")
	cmd.Flags().BoolVar(&request.All, "all", false, "Purge everything")
	cmd.Flags().BoolVar(&request.Soft, "soft", false, "Only expire: the old page is served while the new one is fetched")
	cmd.MarkFlagsMutuallyExclusive("prefix", "tag", "host", "all")
	return cmd
}

func bloomCommand(c *client) *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use:   "bloom",
		Short: "Adds to, tests or reloads the Bloom guards",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.PersistentFlags().StringVar(&name, "name", "", "Only the guards of the cache block with this name")
	run := func(cmd *cobra.Command, ids []string) error {
		var result admin.BloomResult
		if err := c.ask("/cache/bloom", admin.BloomRequest{Action: cmd.Name(), Name: name, IDs: ids}, &result); err != nil {
			return err
		}
		return c.show(cmd, result, func(p page) { describeBloom(p, ids, &result) })
	}
	cmd.AddCommand(
		&cobra.Command{Use: "add <id or url>...", Short: "Says that ids exist, on every node", Args: cobra.MinimumNArgs(1), RunE: run},
		&cobra.Command{Use: "test <id or url>...", Short: "Shows whether the guards know ids", Args: cobra.MinimumNArgs(1), RunE: run},
		&cobra.Command{Use: "reload", Short: "Reads this node's sources again now", Args: cobra.NoArgs, RunE: run},
	)
	return cmd
}

func describeBloom(p page, ids []string, result *admin.BloomResult) {
	if result.Added > 0 {
		p.line("Added: %d", result.Added)
	}
	if result.Pending {
		p.line("Redis is unavailable: the other nodes get them when it returns.")
	}
	for _, id := range ids {
		if known, tested := result.Known[id]; known {
			p.line("%s\tmay exist", id)
		} else if tested {
			p.line("%s\tunknown", id)
		}
	}
	for _, status := range result.Loaded {
		p.line("Ids loaded: %s", count(uint64(status.IDs)))
	}
}

func dashboardCommand(c *client) *cobra.Command {
	var address string
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Serves a live dashboard on this machine, until interrupted",
		Long: `Serves a live dashboard on this machine, until interrupted.

It has no login, so it listens on loopback only. To see it from elsewhere, use
a tunnel: ssh -L 2020:127.0.0.1:2020 server`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := c.ask("/cache/stats", nil, &admin.Stats{}); err != nil {
				return err
			}
			listener, err := dashboard.Listen(address)
			if err != nil {
				return err
			}
			_, _ = fmt.Fprintf(cmd.OutOrStdout(), "The dashboard is at http://%s/\n", listener.Addr())
			if err := dashboard.Serve(cmd.Context(), listener, c.forward); !errors.Is(err, http.ErrServerClosed) {
				return err
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&address, "listen", "127.0.0.1:2020", "Loopback address to serve the page on")
	return cmd
}
