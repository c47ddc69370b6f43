package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/breakwater-cache/breakwater/internal/admin"
)

// namedBlocks is how many of a group's blocks its heading names.
const namedBlocks = 5

func checkCommand(c *client) *cobra.Command {
	var strict bool
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Finds the gaps in the running config's defences, with the line to add for each",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var report admin.Report
			if err := c.ask(fmt.Sprint("/cache/check?grouped=", !c.json), nil, &report); err != nil {
				return err
			}
			if err := c.show(cmd, report, func(p page) { describeReport(p, &report) }); err != nil || !strict || report.Gaps == 0 {
				return err
			}
			return fmt.Errorf("gaps found: %d", report.Gaps)
		},
	}
	cmd.Flags().BoolVar(&strict, "strict", false, "Exit with an error if there is any gap")
	return cmd
}

func describeReport(p page, report *admin.Report) {
	for _, group := range report.Groups {
		p.line("%s", heading(group.Sites))
		for _, f := range group.Findings {
			verdict := "ok"
			if f.Suggestion {
				verdict = "tip"
			} else if !f.OK {
				verdict = "GAP"
			}
			p.line("  %s\t%s\t%s", verdict, f.Topic, f.Detail)
			arrow := "->"
			for line := range strings.Lines(f.Fix) {
				p.line("\t\t%s %s", arrow, strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "    "))
				arrow = "  "
			}
		}
		p.line("")
	}
	p.line("Gaps: %d", report.Gaps)
}

func heading(blocks []admin.Place) string {
	var names []string
	for _, b := range blocks[:min(len(blocks), namedBlocks)] {
		names = append(names, strings.TrimSpace(b.Site+" "+b.Route))
	}
	switch more := len(blocks) - len(names); {
	case len(blocks) == 1:
		return names[0] + " (" + blocks[0].Name + ")"
	case more > 0:
		return fmt.Sprintf("%s and %d more (--json lists them)", strings.Join(names, ", "), more)
	}
	return strings.Join(names, ", ")
}
