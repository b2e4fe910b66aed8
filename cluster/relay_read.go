package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/protocol"
)

// get reads at the master, even if this broker is a replica, so that a client finds what it has just
// published. While that is out of reach, a replica serves what it has.
func (y *relay) get(ctx context.Context, r *engine.Request, local func() error) error {
	c, o := y.cluster, r.Operands()
	number, wait := o.Partition(1), o.Duration("wait", 0, protocol.MaxWait)
	t, err := r.Topic()
	if err != nil || o.Err() != nil || wantsBatches(r) {
		return local()
	}
	p, err := t.Partition(number)
	if err != nil {
		return err
	}
	deadline := time.Now().Add(wait)
	return c.persist(ctx, t.Name, func() error {
		if c.leads(p.Shard) {
			return local()
		}
		return y.read(p.Shard, func(source *link) error { return pass(ctx, r, withWait(r.Frame, time.Until(deadline)), source) })
	})
}

// withOption returns the request with an option set, or without it if the value is "".
func withOption(f protocol.Frame, name, value string) protocol.Frame {
	f.Options = slices.DeleteFunc(slices.Clone(f.Options), func(o protocol.Option) bool { return o.Is(name) })
	if value != "" {
		f.Options = append(f.Options, protocol.Option{Name: []byte(name), Value: []byte(value)})
	}
	return f
}

func withWait(f *protocol.Frame, wait time.Duration) protocol.Frame {
	if wait <= 0 {
		return withOption(*f, "wait", "")
	}
	return withOption(*f, "wait", protocol.FormatDuration(wait))
}

// find merges the shards' answers by time. Each has a connection of its own, so that none need be held
// in memory while another is behind.
func (y *relay) find(ctx context.Context, r *engine.Request, local func() error) error {
	c := y.cluster
	t, err := r.Topic()
	if err != nil {
		return local()
	}
	shards := shardsOf(t.Definition())
	if len(shards) == 1 && c.leads(shards[0]) {
		return local()
	}
	o := r.Operands()
	out := r.NewOutput(&o)
	defer out.Close()
	if err := o.Err(); err != nil {
		return err
	}
	request := withOption(withOption(*r.Frame, "format", "batch"), "max", strconv.Itoa(out.MaxCount))
	request.Tag = 1
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var sources []*found
	for _, shard := range shards {
		source := new(found)
		if err := c.persist(ctx, t.Name, func() error { return source.start(ctx, c, shard, request.Append(nil)) }); err != nil {
			return err
		}
		sources = append(sources, source)
	}
	for !out.Full() {
		if sources = slices.DeleteFunc(sources, func(s *found) bool { return s.batch == nil }); len(sources) == 0 {
			break
		}
		oldest := slices.MinFunc(sources, func(a, b *found) int { return cmp.Compare(a.batch.Time(), b.batch.Time()) })
		p, err := t.Partition(oldest.partition)
		if err == nil {
			err = out.Add(p, oldest.batch)
		}
		if err == nil && !out.Full() {
			err = oldest.advance()
		}
		if err != nil {
			return err
		}
	}
	r.OK = r.OK.Uint("count", uint64(out.Count))
	return nil
}

// found is one shard's answer to FIND.
type found struct {
	peer      *peer
	partition int
	batch     protocol.Batch // nil at the end
	rest      []byte
}

func (s *found) start(ctx context.Context, c *Cluster, shard string, request []byte) (err error) {
	address := c.Brokers()[shard].Master
	if address == "" {
		return errNoMaster(shard)
	}
	if s.peer, err = c.dial(ctx, address); err != nil {
		return protocol.AsError(err, protocol.Unavailable)
	}
	watched, _ := c.whileMaster(ctx, shard, address) // it ends with ctx
	c.keepAlive(watched, s.peer)
	if err = s.peer.write(request); err == nil {
		err = s.advance()
	}
	if err != nil {
		s.peer.close()
		return protocol.AsError(err, protocol.Unavailable)
	}
	return nil
}

func (s *found) advance() error {
	if len(s.rest) == 0 {
		f, err := s.peer.next()
		switch {
		case err != nil:
			return protocol.AsError(err, protocol.Unavailable)
		case f.Err != nil:
			return f.Err
		case f.Verb != protocol.Batches:
			s.batch = nil
			return nil
		}
		o := f.Operands()
		s.partition, s.rest = o.Partition(1), f.Payload
	}
	b, ok := protocol.FirstBatch(s.rest)
	if !ok || !b.BodyIntact() {
		return protocol.Unavailable.Errorf("another broker's answer was damaged on the way; try again")
	}
	s.batch, s.rest = b, s.rest[len(b):]
	return nil
}

// rows asks a broker for the ROWs of a request.
func rows[T any](ctx context.Context, l *link, request protocol.Frame) (all []T, err error) {
	_, err = l.ask(ctx, request, func(f *protocol.Frame) error {
		var row T
		all = append(all, row)
		return json.Unmarshal(f.Payload, &all[len(all)-1])
	})
	return all, err
}

// addShards adds what each shard holds to the reports of topics. A shard that is out of reach is named.
func (y *relay) addShards(ctx context.Context, r *engine.Request, reports []protocol.TopicReport) {
	c := y.cluster
	for shard := range c.Brokers() {
		var theirs []protocol.TopicReport
		err := y.read(shard, func(source *link) (err error) {
			theirs, err = rows[protocol.TopicReport](ctx, source, *r.Frame)
			return err
		})
		byID := map[protocol.TopicID]protocol.TopicReport{}
		for _, report := range theirs {
			byID[report.ID] = report
		}
		for i := range reports {
			report, part := &reports[i], byID[reports[i].ID]
			report.Messages, report.Bytes, report.Delayed = report.Messages+part.Messages, report.Bytes+part.Bytes, report.Delayed+part.Delayed
			report.Partitions = append(report.Partitions, part.Partitions...)
			if err != nil && !errors.Is(err, protocol.NoTopic) {
				report.Unreachable = append(report.Unreachable, shard)
			}
		}
	}
}

func (y *relay) reportTopics(ctx context.Context, r *engine.Request, topics []*engine.Topic) error {
	reports := make([]protocol.TopicReport, len(topics))
	for i, t := range topics {
		reports[i] = t.Describe()
	}
	y.addShards(ctx, r, reports)
	for _, report := range reports {
		slices.SortFunc(report.Partitions, func(a, b protocol.PartitionReport) int { return a.Partition - b.Partition })
		slices.Sort(report.Unreachable)
		if err := engine.SendRow(r, report); err != nil {
			return err
		}
	}
	return nil
}

func (y *relay) topicInfo(ctx context.Context, r *engine.Request, _ func() error) error {
	t, err := r.Topic()
	if err != nil {
		return err
	}
	return y.reportTopics(ctx, r, []*engine.Topic{t})
}

func (y *relay) topicList(ctx context.Context, r *engine.Request, _ func() error) error {
	topics := r.Session.VisibleTopics()
	r.OK = r.OK.Uint("count", uint64(len(topics)))
	return y.reportTopics(ctx, r, topics)
}

// Locate implements engine.Cluster.
func (c *Cluster) Locate(ctx context.Context, t *engine.Topic, at protocol.Position) (map[int]uint64, error) {
	request := protocol.Frame{Verb: protocol.Locate, Args: [][]byte{[]byte(t.Name), []byte(at.String())}}
	offsets := map[int]uint64{}
	masters := links{cluster: c}
	var done context.CancelFunc
	masters.ctx, done = context.WithCancel(c.ctx)
	defer done()
	for _, shard := range shardsOf(t.Definition()) {
		if shard == c.options.Shard {
			continue
		}
		err := c.persist(ctx, t.Name, func() error {
			master, err := masters.to(shard)
			if err != nil {
				return err
			}
			_, err = master.ask(ctx, request, func(f *protocol.Frame) error { return json.Unmarshal(f.Payload, &offsets) })
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return offsets, nil
}

func (c *Cluster) answerLocate(ctx context.Context, r *engine.Request, _ *peerSession) error {
	at, err := protocol.ParsePosition(string(r.Args[1]))
	if err != nil {
		return protocol.AsError(err, protocol.Syntax)
	}
	t, err := r.Topic()
	if err != nil {
		return err
	}
	offsets, err := engine.LocateEach(ctx, t.Local(), at)
	if err != nil {
		return err
	}
	return engine.SendRow(r, offsets)
}
