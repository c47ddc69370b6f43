package cli

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/dashboard"
)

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
