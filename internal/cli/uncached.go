package cli

import (
	"net/http"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/breakwater-cache/breakwater/internal/admin"
)

func uncachedCommand(c *client) *cobra.Command {
	var site string
	var limit int
	cmd := &cobra.Command{
		Use:   "uncached",
		Short: "Shows the URLs that cost the origin most, why each is not cached, and the line that mends it",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var u admin.Uncached
			if err := c.ask("/cache/uncached?"+url.Values{"site": {site}, "limit": {strconv.Itoa(limit)}}.Encode(), nil, &u); err != nil {
				return err
			}
			return c.show(cmd, u, func(p page) { describeUncached(p, &u) })
		},
	}
	cmd.Flags().StringVar(&site, "site", "", "Show only this host's URLs")
	cmd.Flags().IntVar(&limit, "limit", 20, "URLs to show")
	return cmd
}

func describeUncached(p page, u *admin.Uncached) {
	if u.Total == 0 {
		p.line("No page has stayed uncached since the config was loaded.")
	}
	for i, costly := range u.Pages {
		if i > 0 {
			p.line("")
		}
		if costly.Method == http.MethodGet {
			p.line("%s", costly.Display)
		} else {
			p.line("%s %s", costly.Method, costly.Display)
		}
		p.line("  %s to the origin, %s in all (%s)", counted(costly.OriginRequests, "request", "requests"), brief(costly.OriginSeconds), costly.Reason)
		p.line("  %s", costly.Meaning)
		describeRemedy(p, "  ", &costly.Advice)
	}
	if more := u.Total - len(u.Pages); more > 0 {
		p.line("\n%s more; see --limit.", count(uint64(more)))
	}
}
