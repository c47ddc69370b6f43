package cli

import (
	"github.com/spf13/cobra"

	"github.com/breakwater-cache/breakwater/internal/admin"
)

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
		for _, problem := range status.Redis {
			p.line("Every id passes, because %s. To fix it, %s.", problem.Cause, problem.Fix)
		}
	}
}
