package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/protocol"
)

func clusterCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster",
		Short: "See and change a cluster's shards",
		Example: `  imago cluster status
  imago cluster handover a --to 2`,
	}
	cmd.AddCommand(clusterStatusCommand(), clusterHandoverCommand(), clusterRemoveCommand(), clusterRetireCommand(), clusterElectCommand())
	return cmd
}

func clusterStatusCommand() *cobra.Command {
	cmd := withJSON(&cobra.Command{
		Use:   "status",
		Short: "List the shards and their brokers, and warn of any at risk",
		Example: `  imago cluster status
  imago cluster status --json`,
	})
	return withRequest(cmd, func(ctx context.Context, cmd *cobra.Command, client *imago.Client, _ []string) error {
		shards, err := imago.Rows[protocol.ShardReport](ctx, client, imago.Request{Verb: protocol.ClusterStatus})
		if err != nil {
			return err
		}
		err = printReport(cmd, shards, func(t table) {
			t.row("SHARD", "STATE", "EPOCH", "BROKER", "ROLE", "ADDRESS")
			for _, shard := range shards {
				for _, broker := range shard.Brokers {
					t.row(shard.Name, shard.State, shard.Epoch, broker.ID, showRole(broker), cmp.Or(broker.Address, "not running"))
				}
			}
		})
		for _, shard := range shards {
			for _, warning := range shard.Warnings {
				notef(cmd, "%s", warning)
			}
		}
		return err
	})
}

func showRole(broker protocol.MemberReport) string {
	switch {
	case broker.Master:
		return "master"
	case broker.InSync:
		return "in sync"
	default:
		return "out of sync"
	}
}

// clusterRequest makes a command that sends its argument with a verb. Each flag that is given becomes
// the option that options names for it.
func clusterRequest(cmd *cobra.Command, verb *protocol.Verb, options map[string]string, done func(arg string, ok *protocol.Frame) string) *cobra.Command {
	return withRequest(cmd, func(ctx context.Context, cmd *cobra.Command, client *imago.Client, args []string) error {
		request := imago.Request{Verb: verb, Args: args, Options: map[string]string{}}
		for flag, option := range options {
			if cmd.Flag(flag).Changed {
				request.Options[option] = cmd.Flag(flag).Value.String()
			}
		}
		reply, err := client.Do(ctx, request)
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), done(printable(args[0]), reply.OK))
		}
		return err
	})
}

func clusterHandoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "handover <shard>",
		Short: "Make a replica the master, failing no publish and repeating no message",
		Example: `  imago cluster handover a
  imago cluster handover a --to 2`,
	}
	cmd.Flags().Var(parsedFlag(new(*int), "", parseNumber), "to", "hand over to the broker with this `ID` (default: any that is in sync)")
	return clusterRequest(cmd, protocol.ClusterHandover, map[string]string{"to": "to"}, func(shard string, ok *protocol.Frame) string {
		fields := ok.Operands()
		return fmt.Sprintf("the master of shard %s is broker %d", shard, fields.Uint("master"))
	})
}

func clusterRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "remove <broker>",
		Short:   "Take a stopped replica off its shard's roster",
		Example: `  imago cluster remove 3`,
	}
	return clusterRequest(cmd, protocol.ClusterRemove, nil, func(id string, _ *protocol.Frame) string { return "removed broker " + id })
}

func clusterRetireCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "retire <shard>",
		Short: "Send a shard nothing new, and remove it once it is drained",
		Long: `Send a shard nothing new, and remove it once it is drained. Until then the command fails and says
what stands in the way; repeat it. A shard is drained when no keys go to it and its messages have expired.`,
		Example: `  imago cluster retire b
  imago cluster retire b --consumed
  imago cluster retire b --cancel`,
	}
	cmd.Flags().Bool("consumed", false, "count as drained what every group of its topic has acknowledged")
	cmd.Flags().Bool("cancel", false, "put the shard back in service")
	return clusterRequest(cmd, protocol.ClusterRetire, map[string]string{"consumed": "consumed", "cancel": "cancel"}, func(shard string, _ *protocol.Frame) string {
		if cancelled, _ := cmd.Flags().GetBool("cancel"); cancelled {
			return "shard " + shard + " is in service"
		}
		return "retired shard " + shard + "; its brokers can be stopped"
	})
}

func clusterElectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "elect <broker>",
		Short: "Force a master on a shard whose in-sync brokers are gone for good",
		Long: `Force a master on a shard whose in-sync brokers are gone for good. Every acknowledged message that
the broker lacks is lost on all brokers, and its offset is used again.`,
		Example: `  imago cluster elect 3 --lose-messages`,
	}
	cmd.Flags().Bool("lose-messages", false, "accept the loss")
	return clusterRequest(cmd, protocol.ClusterElect, map[string]string{"lose-messages": "lose_messages"}, func(id string, _ *protocol.Frame) string {
		return "broker " + id + " is the master"
	})
}
