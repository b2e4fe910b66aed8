package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/imagomq/imago/clients/imago"
)

func (o *subOptions) addGroupFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Var(textFlag(&o.group), "group", "read as a member of this `GROUP`, which is created if need be")
	flags.Var(parsedFlag(&o.mode, "", parseMode), "mode", "the group's `MODE`: ordered, shared or broadcast")
	flags.Var(textFlag(&o.member), "member", "this member's `NAME`, which a broadcast group needs")
	flags.Var(textFlag(&o.format.exec), "exec", "give each payload to this shell `COMMAND` instead of printing it")
	cmd.MarkFlagsMutuallyExclusive("json", "raw", "exec")
}

func parseMode(text string) (imago.Mode, error) {
	switch mode := imago.Mode(strings.ToLower(text)); mode {
	case imago.Ordered, imago.Shared, imago.Broadcast:
		return mode, nil
	default:
		return "", errors.New("it must be ordered, shared or broadcast")
	}
}

// fewMessages is a --count so small that a usual fetch would keep many more from other members.
const fewMessages = 1 << 14

// groupReader prints what a group gives one member.
type groupReader struct {
	*subOptions
	cmd      *cobra.Command
	topic    string
	consumer *imago.Consumer
	out      *printer

	unflushed []*imago.Delivery
	failed    map[[2]uint64]bool // by partition and offset, until a retry succeeds
}

func (o *subOptions) readInGroup(ctx context.Context, cmd *cobra.Command, client *imago.Client, topic string) error {
	g := &groupReader{subOptions: o, cmd: cmd, topic: topic, out: newPrinter(cmd.OutOrStdout(), o.format), failed: map[[2]uint64]bool{}}
	if err := g.join(ctx, client); err != nil {
		return err
	}
	err := g.read(ctx)
	err = cmp.Or(g.flush(), err)
	closing, cancel := withTimeout(context.WithoutCancel(ctx), cmd)
	defer cancel()
	if err = cmp.Or(g.consumer.Close(closing), err); err == nil && len(g.failed) > 0 {
		return fmt.Errorf("the command failed on %d messages, which await a retry or are dead letters", len(g.failed))
	}
	return err
}

func (g *groupReader) join(ctx context.Context, client *imago.Client) (err error) {
	config := imago.ConsumerConfig{Mode: g.mode, Member: g.member, Filter: g.filter, Drain: g.drain, OnNotice: g.note}
	if g.cmd.Flag("from").Changed {
		config.From = &g.from
	}
	if g.count < fewMessages {
		config.FetchCount = g.count
	}
	if g.consumer, err = client.NewConsumer(ctx, g.topic, g.group, config); g.drain || !errors.Is(err, imago.ErrNoTopic) {
		return err
	}
	if _, err := g.awaitTopic(ctx, g.cmd, client, g.topic); err != nil {
		return err
	}
	if config.From == nil || *config.From == imago.FromLast() {
		config.From = new(imago.FromFirst()) // all of it is newer than this command
	}
	g.consumer, err = client.NewConsumer(ctx, g.topic, g.group, config)
	return err
}

func (g *groupReader) note(n imago.Notice) {
	switch n.Kind {
	case imago.TopicCreated:
		notef(g.cmd, "created the topic %s, and waiting for its first message", g.topic)
	case imago.Skipped:
		notef(g.cmd, "%v; to read them: imago group seek %s %s first (another time, start the group with --from first)", n, g.topic, g.group)
	default:
		if notef(g.cmd, "%v", n); n.Kind == imago.Damaged {
			g.damaged.Store(true)
		}
	}
}

func (g *groupReader) read(ctx context.Context) error {
	for taken := 0; g.count == 0 || taken < g.count; taken++ {
		d, err := g.consumer.Next(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if g.format.exec != "" {
			err = cmp.Or(g.execute(ctx, d), ctx.Err())
		} else if err = g.out.print(&d.Record); err == nil {
			if g.unflushed = append(g.unflushed, d); g.consumer.Buffered() == 0 {
				err = g.flush()
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// flush writes out what was printed, and only then acknowledges it.
func (g *groupReader) flush() error {
	if err := g.out.flush(); err != nil {
		return err
	}
	for _, d := range g.unflushed {
		d.Ack()
	}
	clear(g.unflushed)
	g.unflushed = g.unflushed[:0]
	return nil
}
