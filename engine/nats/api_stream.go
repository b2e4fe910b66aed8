package nats

import (
	"context"
	"errors"
	"reflect"

	"github.com/imagomq/imago/protocol"
)

func streamCreate(ctx context.Context, r *request) ([]byte, error) {
	return r.defineStream(ctx, func(definition *protocol.Topic, config *streamConfig) error {
		if definition.ID == 0 {
			config.applyTo(definition)
		} else if standing, _ := configOf(definition); !reflect.DeepEqual(&standing, config) {
			return errStreamExists
		}
		return nil
	})
}

func streamUpdate(ctx context.Context, r *request) ([]byte, error) {
	return r.defineStream(ctx, func(definition *protocol.Topic, config *streamConfig) error {
		if definition.ID == 0 {
			return errNoStream
		}
		standing, _ := configOf(definition)
		if standing.DenyPurge && !config.DenyPurge {
			return errStreamConfig.saying("stream configuration update can not cancel deny purge")
		}
		if len(definition.Shards) > 1 {
			return errManyPartitions(definition)
		}
		config.applyTo(definition)
		return nil
	})
}

func errManyPartitions(definition *protocol.Topic) error {
	return errBadRequest.saying("the topic %s has %d partitions, and a stream has one; use an imago client, or create a stream",
		definition.Name, len(definition.Shards))
}

func (r *request) defineStream(ctx context.Context, change func(*protocol.Topic, *streamConfig) error) ([]byte, error) {
	config, err := parseStreamConfig(r.streamName, r.body)
	if err != nil {
		return nil, err
	}
	st, err := r.storeStream(ctx, &config, change)
	if err != nil {
		return nil, err
	}
	return r.server.describeStream(ctx, st)
}

func (r *request) storeStream(ctx context.Context, config *streamConfig, change func(*protocol.Topic, *streamConfig) error) (*stream, error) {
	s := r.server
	s.claimMu.Lock()
	defer s.claimMu.Unlock()
	t, _, err := s.broker.ChangeTopic(ctx, topicName(config.Name), func(definition *protocol.Topic) error {
		if err := change(definition, config); err != nil {
			return err
		}
		return errors.Join(r.checkClaims(config), s.checkReplicas(config.Replicas))
	})
	if err != nil {
		return nil, err
	}
	if st := newStream(t); st != nil {
		return st, nil
	}
	return nil, errNoStream
}

// checkClaims refuses subjects that belong to another stream, or that the user may not read.
func (r *request) checkClaims(config *streamConfig) error {
	for _, subject := range config.Subjects {
		if err := r.user.Check(protocol.RightConsume, subject); err != nil {
			return err
		}
		for _, other := range r.server.streams().byName {
			if other.name == config.Name || !overlapsAny(subject, other.config.Subjects) {
				continue
			}
			if _, _, dead := protocol.SplitDeadLetterTopic(other.topic.Name); other.declared || !dead {
				return errOverlap
			}
		}
	}
	return nil
}

// checkReplicas refuses a promise of more copies than the smallest shard keeps.
func (s *Server) checkReplicas(wanted int) error {
	copies := 0
	for _, route := range s.broker.Brokers() {
		if copies == 0 || 1+len(route.Replicas) < copies {
			copies = 1 + len(route.Replicas)
		}
	}
	if copies = max(copies, 1); wanted > copies {
		return errStreamConfig.saying("num_replicas is %d, and here a shard keeps %d; add replicas to it, or ask for fewer", wanted, copies)
	}
	return nil
}

func streamDelete(ctx context.Context, r *request) ([]byte, error) {
	return success, r.server.broker.DeleteTopic(ctx, topicName(r.streamName))
}
