package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/protocol"
)

type subOptions struct {
	from   imago.Position
	filter imago.Filter
	count  int // 0: no limit
	drain  bool
	format format
}

func subCommand() *cobra.Command {
	var o subOptions
	cmd := &cobra.Command{
		Use:   "sub <topic>",
		Short: "Print a topic's messages",
		Long: `Print each message's payload and a newline, from all partitions, each in its order.

It stores nothing on the broker, starts at the first message, and then waits for more.`,
		Example: `  imago sub orders
  imago sub orders --from 30m --drain --json
  imago sub orders --from last --count 1
  imago sub orders --tag paid,refunded --where "h.region == 'eu'"`,
		Args:              topicArgs(0, 0),
		ValidArgsFunction: completeTopic,
	}
	flags := cmd.Flags()
	flags.Var(parsedFlag(&o.from, "", protocol.ParsePosition), "from",
		"`START` at first, last, an offset, an RFC 3339 time, or a duration ago such as 30m")
	flags.Var(parsedFlag(&o.count, "", parseCount), "count", "stop after exactly `N` messages")
	flags.BoolVar(&o.drain, "drain", false, "stop at the end of the backlog")
	flags.Var(parsedFlag(&o.filter.Tags, "", func(text string) ([]string, error) {
		return append(o.filter.Tags, strings.Split(text, ",")...), nil
	}), "tag", "print only messages with one of these `TAGS`, parted by commas")
	flags.Var(textFlag(&o.filter.Where), "where", "print only messages for which this `EXPRESSION` over key, tag and h.<name> holds")
	o.format.addFlags(cmd)
	return withClient(cmd, o.run)
}

func (o *subOptions) run(ctx context.Context, cmd *cobra.Command, client *imago.Client, args []string) error {
	waited, err := o.awaitTopic(ctx, cmd, client, args[0])
	if waited && o.from.Kind == protocol.Last {
		o.from = imago.FromFirst() // all of it is newer than this command
	}
	if err == nil {
		err = readTopic(ctx, cmd, client, args[0], o)
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) && o.count == 0 && !o.drain {
		return nil // a signal is the one way to end such a run
	}
	return err
}

// awaitTopic returns once the topic exists. Under --drain a missing one is an error.
func (o *subOptions) awaitTopic(ctx context.Context, cmd *cobra.Command, client *imago.Client, topic string) (waited bool, err error) {
	for ; ; waited = true {
		if _, err := client.Partitions(ctx, topic); o.drain || !errors.Is(err, imago.ErrNoTopic) {
			return waited, err
		}
		if !waited {
			notef(cmd, "waiting for the topic %s to be created", topic)
		}
		if err := pause(ctx, 100*time.Millisecond); err != nil {
			return true, err
		}
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
