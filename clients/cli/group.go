package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/protocol"
)

func groupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "group",
		Short: "Describe, move, redrive and delete consumer groups",
		Example: `  imago group list
  imago group info orders billing`,
	}
	cmd.AddCommand(groupListCommand(), groupInfoCommand(), groupSeekCommand(), groupDeleteCommand(), groupRedriveCommand())
	return cmd
}

func onGroup(name, short, example string) *cobra.Command {
	return &cobra.Command{Use: name + " <topic> <group>", Short: short, Example: example}
}

func groupListCommand() *cobra.Command {
	cmd := withJSON(&cobra.Command{
		Use:   "list [topic]",
		Short: "List the groups and their lag",
		Example: `  imago group list
  imago group list orders --json`,
	})
	return withRequest(cmd, func(ctx context.Context, cmd *cobra.Command, client *imago.Client, args []string) error {
		groups, err := client.Groups(ctx, cmp.Or(args...))
		if err != nil {
			return err
		}
		return printReport(cmd, groups, func(t table) {
			t.row("TOPIC", "GROUP", "MODE", "MEMBERS", "LAG", "OLDEST", "IN FLIGHT", "RETRYING", "DEAD LETTERS")
			for _, r := range groups {
				t.row(r.Topic, r.Name, r.Mode, len(r.Members), r.Lag, showLagTime(r.Progress), r.InFlight, r.Retrying, r.DeadLetters)
			}
		})
	})
}

func groupInfoCommand() *cobra.Command {
	cmd := withJSON(onGroup("info", "Describe a group, its members and its cursors", "  imago group info orders billing"))
	return withRequest(cmd, func(ctx context.Context, cmd *cobra.Command, client *imago.Client, args []string) error {
		r, err := client.Group(ctx, args[0], args[1])
		if err != nil {
			return err
		}
		return printReport(cmd, r, func(t table) {
			t.row("topic", r.Topic)
			t.row("group", r.Name)
			t.row("mode", r.Mode)
			t.row("tag", cmp.Or(r.Tag, "-"))
			t.row("where", cmp.Or(r.Where, "-"))
			t.row("lag", r.Lag)
			t.row("oldest", showLagTime(r.Progress))
			t.row("expired", r.Expired)
			t.row("dead letters", r.DeadLetters)
			t.row()
			t.row("MEMBER", "IN FLIGHT", "LEASE")
			for _, m := range r.Members {
				t.row(m.Name, m.InFlight, m.Lease)
			}
			t.row()
			t.row("PARTITION", "MEMBER", "CURSOR", "END", "LAG", "OLDEST", "IN FLIGHT", "RETRYING")
			for _, c := range r.Cursors {
				t.row(showSource(c.Partition), cmp.Or(c.Member, "-"), c.Offset, c.End, c.Lag, showLagTime(c.Progress), c.InFlight, c.Retrying)
			}
		})
	})
}

func showSource(partition int) string {
	if partition >= protocol.Redriven {
		return fmt.Sprintf("%d (redriven)", partition)
	}
	return strconv.Itoa(partition)
}

func showLagTime(p protocol.Progress) string {
	switch age := time.Duration(p.LagTime); {
	case p.Lag == 0:
		return "-"
	case age > time.Second:
		return protocol.FormatDuration(age.Round(time.Second))
	}
	return p.LagTime.String()
}

func groupSeekCommand() *cobra.Command {
	var seek imago.Seek
	cmd := onGroup("seek", "Move a group's cursors, to repeat messages or to skip them", `  imago group seek orders billing first
  imago group seek orders billing 2h
  imago group seek orders billing 1500 --partition 3`)
	cmd.Use += " <first|last|OFFSET|DURATION|TIME>"
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		seek.To, err = protocol.ParsePosition(args[2])
		return err
	}
	cmd.Flags().Var(parsedFlag(&seek.Partition, "", parseNumber), "partition", "move only the cursor of this `PARTITION`")
	cmd.Flags().Var(textFlag(&seek.Member), "member", "in a broadcast group, move only the cursors of this `NAME`")
	return withRequest(cmd, func(ctx context.Context, _ *cobra.Command, client *imago.Client, args []string) error {
		return client.SeekGroup(ctx, args[0], args[1], seek)
	})
}

func groupDeleteCommand() *cobra.Command {
	var member string
	cmd := onGroup("delete", "Delete a group, but not its dead letters", `  imago group delete orders billing --yes
  imago group delete prices caches --member web-7`)
	cmd.Flags().Var(textFlag(&member), "member", "in a broadcast group, delete only the cursors of this `NAME`")
	question := func(args []string) string {
		return fmt.Sprintf("Forget how far %s has read %s?", cmp.Or(member, args[1]), args[0])
	}
	return withQuestion(cmd, question, func(ctx context.Context, _ *cobra.Command, client *imago.Client, args []string) error {
		if member != "" {
			return client.DeleteMember(ctx, args[0], args[1], member)
		}
		return client.DeleteGroup(ctx, args[0], args[1])
	})
}

func groupRedriveCommand() *cobra.Command {
	cmd := onGroup("redrive", "Give a group its dead letters again", "  imago group redrive orders billing")
	return withRequest(cmd, func(ctx context.Context, cmd *cobra.Command, client *imago.Client, args []string) error {
		count, err := client.RedriveGroup(ctx, args[0], args[1])
		if err == nil {
			notef(cmd, "gave %d dead letters back to %s", count, args[1])
		}
		return err
	})
}
