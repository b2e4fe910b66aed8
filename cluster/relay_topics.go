package cluster

import (
	"context"
	"errors"
	"slices"

	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/protocol"
)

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
