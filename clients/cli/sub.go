package cli

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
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

	group, member string
	mode          imago.Mode

	damaged atomic.Bool // some messages were skipped for damage
}

func subCommand() *cobra.Command {
	var o subOptions
	cmd := &cobra.Command{
		Use:        "sub <topic>",
		SuggestFor: []string{"subscribe", "consume", "read"},
		Short:      "Print a topic's messages",
		Long: `Print each message's payload and a newline, from all partitions, each in its order.

With no group it stores nothing on the broker, starts at the first message, and then waits for more.
With --group it goes on where that group stopped, shares the work with the group's other members, and
acknowledges only what it has written out. A new group starts after the newest message, or at --from.

--exec gives each payload to a shell command on its standard input, with IMAGO_MSG_TOPIC, _PARTITION,
_OFFSET, _KEY, _TAG and _ID set. In a group, exit status 0 acknowledges the message and any other has it
tried again. With no group, a failure ends the run.`,
		Example: `  imago sub orders
  imago sub orders --from 30m --drain --json
  imago sub orders --from last --count 1
  imago sub orders --group billing --from first
  imago sub jobs --group workers --mode shared --exec ./handle.sh
  imago sub orders --tag paid,refunded --where "h.region == 'eu'"`,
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
	o.addGroupFlags(cmd)
	return withClient(cmd, o.run)
}

func (o *subOptions) run(ctx context.Context, cmd *cobra.Command, client *imago.Client, args []string) error {
	read := o.readAlone
	if o.group != "" {
		read = o.readInGroup
	} else if o.mode != "" || o.member != "" {
		return usagef("--mode and --member need --group")
	}
	err := read(ctx, cmd, client, args[0])
	if o.damaged.Load() && (err == nil || errors.Is(err, context.Canceled)) {
		return errors.New("some messages are damaged and were skipped; the broker's log names the files")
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
