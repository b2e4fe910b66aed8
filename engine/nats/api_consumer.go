package nats

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/engine/filter"
	"github.com/imagomq/imago/engine/group"
	"github.com/imagomq/imago/protocol"
)

func consumerCreate(ctx context.Context, r *request) ([]byte, error) {
	config, action, err := r.parseConsumer()
	if err != nil {
		return nil, err
	}
	c, err := r.defineConsumer(ctx, config, action)
	if err != nil {
		return nil, err
	}
	return c.describe()
}

func (r *request) parseConsumer() (config consumerConfig, action string, err error) {
	var wanted struct {
		Stream   string          `json:"stream_name"`
		Config   json.RawMessage `json:"config"`
		Action   string          `json:"action"`
		Pedantic bool            `json:"pedantic"`
	}
	if err := decode(r.body, &wanted, nil); err != nil {
		return config, "", err
	}
	var push struct {
		Subject string `json:"deliver_subject"`
	}
	if json.Unmarshal(wanted.Config, &push) == nil && push.Subject != "" {
		return config, "", errConsumerConfig.saying("push consumers (deliver_subject) are not supported by imago; use a pull consumer")
	}
	if err := decode(wanted.Config, &config, usualConsumerFields); err != nil {
		return config, "", err
	}
	config.Name = cmp.Or(config.Name, config.Durable, r.consumer, rand.Text())
	config.fillDefaults()
	switch {
	case wanted.Stream != r.streamName:
		err = errStreamName
	case cmp.Or(r.consumer, config.Name) != config.Name || cmp.Or(config.Durable, config.Name) != config.Name:
		err = errConsumerName
	case r.rest != "" && r.rest != config.FilterSubject:
		err = errFilterMismatch
	case !slices.Contains([]string{"", "create", "update"}, wanted.Action):
		err = errBadRequest.saying("the action must be create or update, not %s", protocol.Excerpt(wanted.Action))
	default:
		err = errors.Join(config.check(), r.server.checkReplicas(config.Replicas))
	}
	return config, wanted.Action, err
}

func (r *request) defineConsumer(ctx context.Context, config consumerConfig, action string) (*consumer, error) {
	r.server.defineMu.Lock()
	defer r.server.defineMu.Unlock()
	c, err := r.server.openConsumer(ctx, r.stream, config.Name)
	switch {
	case errors.Is(err, errNoConsumer) && action == "update":
		return nil, errConsumerAbsent
	case errors.Is(err, errNoConsumer):
		return r.server.createConsumer(ctx, r.stream, config)
	case err != nil:
		return nil, err
	}
	c.noteActivity()
	record := *c.record.Load()
	if record.Config.equal(&config) {
		return c, nil
	} else if action == "create" {
		return nil, errConsumerExists
	} else if err := record.Config.checkUpdate(&config); err != nil {
		return nil, err
	}
	record.Config = config
	if err := c.member.Group.SetPolicy(record.policy()); err != nil {
		return nil, err
	}
	c.record.Store(&record)
	c.stirred.Raise()
	return c, nil
}

func (s *Server) createConsumer(ctx context.Context, st *stream, config consumerConfig) (*consumer, error) {
	if len(st.definition.Shards) > 1 {
		return nil, errManyPartitions(st.definition)
	}
	if limit := st.config.MaxConsumers; limit > 0 {
		if others, err := s.consumersOf(ctx, st); err != nil {
			return nil, err
		} else if len(others) >= limit {
			return nil, errTooManyConsumers
		}
	}
	term, err := s.term(ctx, st)
	if err != nil {
		return nil, err
	}
	record := consumerRecord{Config: config, Created: time.Now().UTC()}
	spec := engine.GroupSpec{Mode: group.Shared, Filter: group.Filter{Where: config.where(st.topic.Name)}, Policy: record.policy()}
	if spec.From, err = st.startOf(ctx, &config, spec.Filter.Where); err != nil {
		return nil, err
	}
	g, opening, err := term.OpenGroup(ctx, st.topic, config.Name, spec)
	if errors.Is(err, protocol.Conflict) || err == nil && recordOf(g) == nil {
		return nil, errConsumerExists.saying("the topic has a group %s that is not a NATS consumer; use another name", config.Name)
	} else if err != nil {
		return nil, err
	}
	return s.startConsumer(term, st, g, opening.Created)
}

// startOf resolves a deliver policy.
func (st *stream) startOf(ctx context.Context, config *consumerConfig, where string) (protocol.Position, error) {
	end, err := st.partition.Locate(ctx, protocol.Position{Kind: protocol.Last})
	if err != nil {
		return protocol.Position{}, err
	}
	first := st.partition.Log.Bounds().First
	start := first
	switch config.DeliverPolicy {
	case "new":
		start = end
	case "last":
		start, err = st.lastMatching(group.Span{From: first, To: end}, where)
	case fromTime:
		start, err = st.partition.Log.OffsetAt(config.StartTime.UnixMilli())
	case fromSequence:
		if start = max(first, config.StartSeq-1); start > end {
			err = errConsumerConfig.saying("an opt_start_seq beyond the next message, which is %d, is not supported by imago", end+1)
		}
	}
	return protocol.Position{Kind: protocol.AtOffset, Offset: start}, err
}

// lastMatching looks back in ever longer steps, and returns the end if nothing matches.
func (st *stream) lastMatching(all group.Span, where string) (uint64, error) {
	selected, err := filter.Compile("", where)
	found, matcher := all.To, selected.Matcher()
	for until, step := all.To, uint64(64); err == nil && found == all.To && until > all.From; step *= 2 {
		from := until - min(step, until-all.From)
		err = st.each(from, until, func(offset uint64, _ int64, m *protocol.Message) {
			if matcher.Match(m) {
				found = offset
			}
		})
		until = from
	}
	return found, err
}

type sequencePair struct {
	Consumer uint64 `json:"consumer_seq"`
	Stream   uint64 `json:"stream_seq"`
}

func (c *consumer) describe() ([]byte, error) {
	c.progressMu.Lock()
	defer c.progressMu.Unlock()
	c.recount(c.stream)
	cursor, err := cursorOf(c.member.Group)
	if err != nil {
		return nil, err
	}
	pending := min(c.matching, cursor.Lag-min(cursor.Lag, cursor.InFlight))
	floor := min(cursor.Offset, c.delivered)
	// Below the end of what was delivered, whatever is unfinished awaits an ack.
	unacked := cursor.Lag - min(cursor.Lag, group.Span{From: max(c.delivered, cursor.Offset), To: cursor.End}.Len())
	return encode(struct {
		*consumerRecord
		Stream      string       `json:"stream_name"`
		Name        string       `json:"name"`
		Delivered   sequencePair `json:"delivered"`
		AckFloor    sequencePair `json:"ack_floor"`
		AckPending  uint64       `json:"num_ack_pending"`
		Redelivered int          `json:"num_redelivered"`
		Waiting     int64        `json:"num_waiting"`
		Pending     uint64       `json:"num_pending"`
		Now         time.Time    `json:"ts"`
	}{
		c.record.Load(), c.stream.name, c.member.Group.Name,
		sequencePair{c.sequence, c.delivered}, sequencePair{c.sequence - min(c.sequence, c.delivered-floor), floor},
		unacked, cursor.Retrying, c.pulls.Load(), pending, time.Now().UTC(),
	}), nil
}

func (r *request) describeConsumer(ctx context.Context, name string) ([]byte, error) {
	c, err := r.server.openConsumer(ctx, r.stream, name)
	if err != nil {
		return nil, err
	}
	return c.describe()
}

func consumerDescribe(ctx context.Context, r *request) ([]byte, error) {
	return r.describeConsumer(ctx, r.consumer)
}

func consumerDelete(ctx context.Context, r *request) ([]byte, error) {
	c, err := r.server.openConsumer(ctx, r.stream, r.consumer)
	if err != nil {
		return nil, err
	}
	defer c.stirred.Raise()
	return success, c.term.DeleteGroup(ctx, r.stream.topic, r.consumer)
}

func consumerNames(ctx context.Context, r *request) ([]byte, error) {
	return r.listConsumers(ctx, func(g *engine.Group) ([]byte, error) { return encode(g.Name), nil })
}

func consumerList(ctx context.Context, r *request) ([]byte, error) {
	return r.listConsumers(ctx, func(g *engine.Group) ([]byte, error) { return r.describeConsumer(ctx, g.Name) })
}

func (r *request) listConsumers(ctx context.Context, describe func(*engine.Group) ([]byte, error)) ([]byte, error) {
	var wanted struct {
		Offset int `json:"offset"`
	}
	if err := decode(r.body, &wanted, nil); err != nil {
		return nil, err
	}
	groups, err := r.server.consumersOf(ctx, r.stream)
	if err != nil {
		return nil, err
	}
	return page("consumers", groups, wanted.Offset, describe)
}
