package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/protocol"
)

func reloadCommand() *cobra.Command {
	cmd := withJSON(&cobra.Command{
		Use:   "reload",
		Short: "Have a broker read its configuration again",
		Long: `Have a broker read its configuration again, as SIGHUP does. No connection is dropped, and a file that is
refused changes nothing.`,
		Example: `  imago reload
  imago reload --server broker2:4272 --json`,
	})
	return withRequest(cmd, func(ctx context.Context, cmd *cobra.Command, client *imago.Client, _ []string) error {
		reports, err := imago.Rows[protocol.ReloadReport](ctx, client, imago.Request{Verb: protocol.Reload})
		for _, report := range reports {
			err = printReport(cmd, report, func(t table) {
				for _, setting := range report.Changed {
					t.row("changed", setting)
				}
				for _, setting := range report.NeedsRestart {
					t.row("needs a restart", setting)
				}
				if len(report.Changed)+len(report.NeedsRestart) == 0 {
					t.row("nothing has changed")
				}
			})
		}
		return err
	})
}
