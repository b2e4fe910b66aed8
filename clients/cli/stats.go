package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/protocol"
)

func statsCommand() *cobra.Command {
	cmd := withJSON(&cobra.Command{
		Use:   "stats",
		Short: "Describe a broker, with its counts since it started",
		Example: `  imago stats
  imago stats --server broker2:4272 --json`,
	})
	return withRequest(cmd, func(ctx context.Context, cmd *cobra.Command, client *imago.Client, _ []string) error {
		r, err := client.Stats(ctx)
		if err != nil {
			return err
		}
		return printReport(cmd, r, func(t table) {
			t.row("version", r.Version)
			t.row("uptime", protocol.FormatDuration(time.Duration(r.Uptime).Round(time.Second)))
			t.row("connections", r.Connections)
			t.row("topics", r.Topics)
			t.row("partitions", r.Partitions)
			t.row("messages in", fmt.Sprintf("%d (%s)", r.MessagesIn, showSize(r.BytesIn)))
			t.row("messages out", fmt.Sprintf("%d (%s)", r.MessagesOut, showSize(r.BytesOut)))
			t.row("duplicates dropped", r.Duplicates)
			t.row("ids forgotten early", r.DedupeCutShort)
			t.row("syncs", fmt.Sprintf("%d (%s)", r.Syncs, r.SyncMode))
			t.row("storage", r.Storage)
			t.row("storage id", r.StorageID)
			t.row("damage met", r.Damaged)
			t.row("disk free", showSize(r.DiskFree))
			t.row("heap", showSize(r.HeapBytes))
		})
	})
}
