package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/protocol"
)

func topicCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "topic",
		Short: "Create, change, describe and delete topics",
		Example: `  imago topic create orders --partitions 4
  imago topic list`,
	}
	cmd.AddCommand(topicCreateCommand(), topicUpdateCommand(), topicRespreadCommand(), topicDeleteCommand(),
		topicListCommand(), topicInfoCommand())
	return cmd
}

func onTopic(name, short, example string) *cobra.Command {
	return &cobra.Command{Use: name + " <topic>", Short: short, Example: example}
}

// addSettingFlags adds a flag for each setting of a topic. The broker checks the values.
func addSettingFlags(cmd *cobra.Command) (given func() []imago.TopicSetting) {
	usages := map[string]string{
		"partitions":      "the `NUMBER` of partitions on each shard, which can only grow",
		"segment":         "the `SIZE` of the files by which messages expire, such as 256MiB",
		"retention.age":   "keep messages for this `DURATION`, such as 7d; 0 is for ever",
		"retention.bytes": "keep this `SIZE` of each partition, such as 10GiB; 0 is no limit",
		"retention.then":  "the `FATE` of expired segments: delete or archive",
		"dedupe_window":   "remember a message's id for this `DURATION`",
		"max_attempts":    "dead-letter a message after this `NUMBER` of deliveries to a group",
	}
	flagName := strings.NewReplacer(".", "-", "_", "-").Replace
	for option, usage := range usages {
		cmd.Flags().String(flagName(option), "", usage)
	}
	return func() (settings []imago.TopicSetting) {
		for option := range usages {
			if flag := cmd.Flag(flagName(option)); flag.Changed {
				settings = append(settings, imago.TopicSetting{Name: option, Value: flag.Value.String()})
			}
		}
		return settings
	}
}

func topicCreateCommand() *cobra.Command {
	cmd := onTopic("create", "Create a topic, unless it exists with the settings given", `  imago topic create orders --partitions 4
  imago topic create audit --retention-age 90d --retention-then archive`)
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	settings := addSettingFlags(cmd)
	return withRequest(cmd, func(ctx context.Context, cmd *cobra.Command, client *imago.Client, args []string) error {
		created, err := client.CreateTopic(ctx, args[0], settings()...)
		switch {
		case errors.Is(err, imago.ErrConflict):
			return fmt.Errorf("%w\nimago topic update changes a topic's settings", err)
		case created:
			notef(cmd, "created the topic %s", args[0])
		case err == nil:
			notef(cmd, "the topic %s already exists", args[0])
		}
		return err
	})
}

func topicUpdateCommand() *cobra.Command {
	cmd := onTopic("update", "Change a topic's settings; keys stay in their partitions", `  imago topic update orders --partitions 8
  imago topic update logs --retention-bytes 50GiB`)
	settings := addSettingFlags(cmd)
	return withRequest(cmd, func(ctx context.Context, _ *cobra.Command, client *imago.Client, args []string) error {
		if len(settings()) == 0 {
			return usagef("give a setting to change, such as --partitions 8")
		}
		return client.UpdateTopic(ctx, args[0], settings()...)
	})
}

func topicRespreadCommand() *cobra.Command {
	cmd := onTopic("respread", "Hash keys over all of a topic's partitions from now on", "  imago topic respread orders")
	cmd.Long = cmd.Short + ".\n\nA key may change partition, so its next message can be read before its earlier ones."
	return withConfirmation(cmd, "Let the keys of %s change partition?", (*imago.Client).RespreadTopic)
}

func topicDeleteCommand() *cobra.Command {
	cmd := onTopic("delete", "Delete a topic with its messages and groups", "  imago topic delete scratch --yes")
	return withConfirmation(cmd, "Delete %s with all its messages and groups?", (*imago.Client).DeleteTopic)
}

// withConfirmation runs a change to a topic that cannot be undone. At a terminal it asks first.
func withConfirmation(cmd *cobra.Command, question string, change func(*imago.Client, context.Context, string) error) *cobra.Command {
	return withQuestion(cmd, func(args []string) string { return fmt.Sprintf(question, args[0]) },
		func(ctx context.Context, _ *cobra.Command, client *imago.Client, args []string) error {
			return change(client, ctx, args[0])
		})
}

func topicListCommand() *cobra.Command {
	cmd := withJSON(&cobra.Command{
		Use:   "list",
		Short: "List the topics",
		Example: `  imago topic list
  imago topic list --json | jq -r '.[].name'`,
	})
	return withRequest(cmd, func(ctx context.Context, cmd *cobra.Command, client *imago.Client, _ []string) error {
		topics, err := client.Topics(ctx)
		if err != nil {
			return err
		}
		return printReport(cmd, topics, func(t table) {
			t.row("TOPIC", "PARTITIONS", "MESSAGES", "SIZE", "DELAYED", "RETENTION")
			for _, r := range topics {
				t.row(r.Name, r.PartitionCount, r.Messages, showSize(r.Bytes), r.Delayed, showRetention(r.Settings.Retention))
			}
		})
	})
}

func topicInfoCommand() *cobra.Command {
	cmd := withJSON(onTopic("info", "Describe a topic and its partitions", "  imago topic info orders\n  imago topic info orders --json"))
	return withRequest(cmd, func(ctx context.Context, cmd *cobra.Command, client *imago.Client, args []string) error {
		r, err := client.Topic(ctx, args[0])
		if err != nil {
			return err
		}
		return printReport(cmd, r, func(t table) {
			t.row("topic", r.Name)
			t.row("id", r.ID)
			t.row("partitions", fmt.Sprintf("%d, with keys spread over %d", r.PartitionCount, r.KeyedCount))
			t.row("messages", r.Messages)
			t.row("size", showSize(r.Bytes))
			t.row("delayed", r.Delayed)
			t.row("segment", showSize(r.Settings.Segment))
			t.row("retention", showRetention(r.Settings.Retention))
			t.row("dedupe window", r.Settings.DedupeWindow)
			t.row("max attempts", r.Settings.MaxAttempts)
			t.row()
			t.row("PARTITION", "SHARD", "FIRST", "NEXT", "SIZE", "SEGMENTS", "LAST MESSAGE")
			for _, p := range r.Partitions {
				t.row(p.Partition, cmp.Or(p.Shard, "-"), p.First, p.Next, showSize(p.Bytes), p.Segments, showTime(p.LastTime))
			}
		})
	})
}

func showRetention(r protocol.Retention) string {
	var limits []string
	if r.Age > 0 {
		limits = append(limits, r.Age.String())
	}
	if r.Bytes > 0 {
		limits = append(limits, showSize(r.Bytes))
	}
	if len(limits) == 0 {
		return "for ever"
	}
	return strings.Join(limits, " or ") + ", then " + r.Then
}
