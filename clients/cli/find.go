package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/imagomq/imago/clients/imago"
)

type findOptions struct {
	query  imago.Query
	format format
}

func findCommand() *cobra.Command {
	o := findOptions{query: imago.Query{Max: 100}}
	cmd := &cobra.Command{
		Use:   "find <topic>",
		Short: "Look up messages by key or id",
		Long: `List exactly the messages with a key or an id, from all partitions, oldest first.

The table shows the start of each payload; --json and --raw give all of it.`,
		Example: `  imago find orders --key A17
  imago find orders --key A17 --since 2h --until 1h --json
  imago find invoices --id 2027-0042 --raw > invoice.pdf`,
	}
	flags := cmd.Flags()
	flags.Var(textFlag(&o.query.Key), "key", "find the messages with this `KEY`")
	flags.Var(textFlag(&o.query.ID), "id", "find the messages with this `ID`")
	flags.Var(parsedFlag(&o.query.Since, "", parseMoment), "since", "only those stored since this RFC 3339 `TIME`, or this long ago")
	flags.Var(parsedFlag(&o.query.Until, "", parseMoment), "until", "only those stored until this RFC 3339 `TIME`, or this long ago")
	flags.Var(parsedFlag(&o.query.Max, "100", parseCount), "max", "list at most `N` messages")
	cmd.MarkFlagsOneRequired("key", "id")
	cmd.MarkFlagsMutuallyExclusive("key", "id")
	o.format.addFlags(cmd)
	return withRequest(cmd, o.run)
}

func (o *findOptions) run(ctx context.Context, cmd *cobra.Command, client *imago.Client, args []string) error {
	if !o.query.Until.IsZero() && o.query.Since.After(o.query.Until) {
		return usagef("--since is later than --until, so nothing could match")
	}
	records, err := client.Find(ctx, args[0], o.query)
	switch {
	case err != nil:
		return err
	case len(records) == 0:
		notef(cmd, "no message matches")
		return nil
	case len(records) == o.query.Max:
		defer notef(cmd, "there may be more; raise --max, or set --since")
	}
	if o.format == (format{}) {
		return printTable(cmd, func(t table) { listRecords(t, records) })
	}
	out := newPrinter(cmd.OutOrStdout(), o.format)
	for i := range records {
		if err := out.print(&records[i]); err != nil {
			return err
		}
	}
	return out.flush()
}

func listRecords(t table, records []imago.Record) {
	t.row("TIME", "PARTITION", "OFFSET", "KEY", "TAG", "ID", "PAYLOAD")
	for _, r := range records {
		t.row(showTime(r.Time()), r.Partition, r.Offset, excerpt(r.Key), excerpt(r.Tag), excerpt(r.Message.ID), excerpt(r.Payload))
	}
}

// excerpt gives the first characters of a field, for a table.
func excerpt(field []byte) string {
	const most = 80
	text, count := string(field[:min(len(field), 4*most+1)]), 0
	for at := range text {
		if count++; count > most {
			return text[:at] + "..."
		}
	}
	return cmp.Or(text, "-")
}
