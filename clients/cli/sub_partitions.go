package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/protocol"
)

const (
	// maxFollowed is how many partitions get a reader that stays open. A reader holds two fetches,
	// so this bounds memory; the other partitions take turns with one more.
	maxFollowed = 32
	// sweepRest is the least time between two looks at the topic.
	sweepRest = 50 * time.Millisecond
)

// errCounted ends the readers once --count messages are out.
var errCounted = errors.New("counted")

// topicReader prints all of a topic's partitions, outside any group.
type topicReader struct {
	*subOptions
	cmd    *cobra.Command
	client *imago.Client
	topic  string
	began  time.Time

	topicID  protocol.TopicID
	places   map[int]imago.Position // a partition that is absent appeared later, and starts at first
	followed map[int]bool

	mu      sync.Mutex // held for a whole fetch
	out     *printer
	printed int
}

func (o *subOptions) readAlone(ctx context.Context, cmd *cobra.Command, client *imago.Client, topic string) error {
	if waited, err := o.awaitTopic(ctx, cmd, client, topic); err != nil {
		return err
	} else if waited && o.from.Kind == protocol.Last {
		o.from = imago.FromFirst() // all of it is newer than this command
	}
	t := &topicReader{
		subOptions: o, cmd: cmd, client: client, topic: topic, began: time.Now(),
		places: map[int]imago.Position{}, followed: map[int]bool{}, out: newPrinter(cmd.OutOrStdout(), o.format),
	}
	readers, ctx := errgroup.WithContext(ctx)
	readers.Go(func() error { return t.run(ctx, readers) })
	if err := readers.Wait(); !errors.Is(err, errCounted) {
		return err
	}
	return nil
}

func (t *topicReader) run(ctx context.Context, readers *errgroup.Group) error {
	partitions, err := t.client.Partitions(ctx, t.topic)
	if err != nil {
		return err
	}
	for _, partition := range partitions {
		t.places[partition] = t.from
	}
	for first := true; ; first = false {
		var others []int
		for _, partition := range partitions {
			if !t.follow(ctx, readers, partition) {
				others = append(others, partition)
			}
		}
		rest, err := t.sweep(ctx, others, first)
		if err != nil || t.drain {
			return err
		}
		if err := pause(ctx, rest); err != nil {
			return err
		}
		if partitions, err = t.client.Partitions(ctx, t.topic); err != nil {
			return err
		}
	}
}

// follow reports whether a partition has a reader of its own, and starts one if there is room.
func (t *topicReader) follow(ctx context.Context, readers *errgroup.Group, partition int) bool {
	if !t.drain && !t.followed[partition] && len(t.followed) < maxFollowed {
		t.followed[partition] = true
		config := t.config(partition, false)
		readers.Go(func() error {
			_, err := t.read(ctx, partition, config)
			if errors.Is(err, imago.ErrNoPartition) {
				return nil // its shard was retired
			}
			return err
		})
	}
	return t.followed[partition]
}

// sweep reads the backlog of each partition in turn, and says how long to rest before the next sweep.
func (t *topicReader) sweep(ctx context.Context, partitions []int, first bool) (rest time.Duration, err error) {
	if len(partitions) == 0 {
		return time.Second, nil
	}
	var ends map[int]uint64
	if !t.drain || len(partitions) > maxFollowed {
		asked := time.Now()
		if ends, err = t.ends(ctx); err != nil {
			if first {
				return 0, err
			}
			return time.Second, nil // the open readers retry, and end the run if the trouble lasts
		}
		rest = max(sweepRest, 4*time.Since(asked))
	}
	for _, partition := range partitions {
		end, known := ends[partition]
		switch place := t.places[partition]; {
		case known && (place.Kind == protocol.Last || end == 0 && place.Offset == 0):
			t.places[partition] = imago.FromOffset(end)
		case known && place == imago.FromOffset(end):
		case known || t.drain:
			next, err := t.read(ctx, partition, t.config(partition, true))
			if err != nil {
				return 0, err
			}
			t.places[partition] = imago.FromOffset(max(next, end, place.Offset))
		}
	}
	return rest, nil
}

// ends asks where every partition ends, so that those with nothing new cost no request.
func (t *topicReader) ends(ctx context.Context) (map[int]uint64, error) {
	ctx, cancel := withTimeout(ctx, t.cmd)
	defer cancel()
	report, err := t.client.Topic(ctx, t.topic)
	if err != nil {
		return nil, err
	}
	if cmp.Or(t.topicID, report.ID) != report.ID {
		clear(t.places) // the open readers report that the topic was created again
	}
	t.topicID = report.ID
	ends := make(map[int]uint64, len(report.Partitions))
	for _, p := range report.Partitions {
		ends[p.Partition] = p.Next
	}
	return ends, nil
}

func (t *topicReader) config(partition int, drain bool) imago.ReaderConfig {
	from := t.places[partition]
	if from.Kind == protocol.AtAgo {
		from.Ago += time.Since(t.began) // however long the partition waited for its turn
	}
	return imago.ReaderConfig{From: from, Filter: t.filter, Drain: drain}
}

// read prints a partition, and returns the offset after the last message that it printed.
func (t *topicReader) read(ctx context.Context, partition int, config imago.ReaderConfig) (next uint64, err error) {
	reader, err := t.client.NewReader(ctx, t.topic, partition, config)
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	for {
		record, err := reader.Next(ctx)
		if err == nil {
			err = t.printFetch(ctx, reader, record, &next)
		}
		if gap, ok := errors.AsType[*imago.GapError](err); ok {
			t.noteGap(gap)
		} else if err == io.EOF { //nolint:errorlint // a broken connection may wrap io.EOF
			return next, nil
		} else if err != nil {
			return next, err
		}
	}
}

// printFetch prints a record and all that came with it, and writes them out.
func (t *topicReader) printFetch(ctx context.Context, reader *imago.Reader, record *imago.Record, next *uint64) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	full := func() bool { return t.count > 0 && t.printed == t.count }
	for err == nil && !full() {
		err = t.out.print(record)
		t.printed, *next = t.printed+1, record.Offset+1
		if err != nil || full() || reader.Buffered() == 0 {
			break
		}
		record, err = reader.Next(ctx)
	}
	if err = cmp.Or(t.out.flush(), err); err == nil && full() {
		return errCounted
	}
	return err
}

func (t *topicReader) noteGap(gap *imago.GapError) {
	if notef(t.cmd, "%v", gap); errors.Is(gap, imago.ErrCorrupt) {
		t.damaged.Store(true)
	}
}
