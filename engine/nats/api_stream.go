package nats

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/imagomq/imago/protocol"
)

// visibleStreams lists by name those on which the user has a right.
func (r *request) visibleStreams(subject string) (visible []*stream) {
	all := r.server.streams().byName
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if st := all[name]; r.user.May(protocol.RightAny, st.topic.Name) && (subject == "" || overlapsAny(subject, st.config.Subjects)) {
			visible = append(visible, st)
		}
	}
	return visible
}

func accountInfo(ctx context.Context, r *request) ([]byte, error) {
	info := struct {
		Memory    int            `json:"memory"`
		Storage   int64          `json:"storage"`
		Streams   int            `json:"streams"`
		Consumers int            `json:"consumers"`
		Limits    map[string]int `json:"limits"`
		API       map[string]int `json:"api"`
	}{
		Limits: map[string]int{"max_memory": 0, "max_storage": unlimited, "max_streams": unlimited, "max_consumers": unlimited},
		API:    map[string]int{"level": 0},
	}
	for _, st := range r.visibleStreams("") {
		info.Streams++
		if groups, err := r.server.consumersOf(ctx, st); err == nil { // else another broker leads it
			info.Storage, info.Consumers = info.Storage+st.size(), info.Consumers+len(groups)
		}
	}
	return encode(info), nil
}

func streamNames(_ context.Context, r *request) ([]byte, error) {
	return r.listStreams(func(st *stream) ([]byte, error) { return encode(st.name), nil })
}

func streamList(ctx context.Context, r *request) ([]byte, error) {
	return r.listStreams(func(st *stream) ([]byte, error) { return r.server.describeStream(ctx, st) })
}

func (r *request) listStreams(describe func(*stream) ([]byte, error)) ([]byte, error) {
	var wanted listing
	if err := decode(r.body, &wanted, nil); err != nil {
		return nil, err
	}
	return page("streams", r.visibleStreams(wanted.Subject), wanted.Offset, describe)
}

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

type streamInfo struct {
	Config  streamConfig `json:"config"`
	Created time.Time    `json:"created"`
	State   streamState  `json:"state"`
	Now     time.Time    `json:"ts"`
	Error   *apiError    `json:"error,omitempty"` // only in another broker's answer
}

type streamState struct {
	Messages  uint64    `json:"messages"`
	Bytes     int64     `json:"bytes"`
	FirstSeq  uint64    `json:"first_seq"`
	FirstTime time.Time `json:"first_ts"`
	LastSeq   uint64    `json:"last_seq"`
	LastTime  time.Time `json:"last_ts"`
	Consumers int       `json:"consumer_count"`
}

func streamDescribe(ctx context.Context, r *request) ([]byte, error) {
	var wanted struct {
		Offset  int  `json:"offset"`
		Deleted bool `json:"deleted_details"` // there are never any
	}
	if err := decode(r.body, &wanted, nil); err != nil {
		return nil, err
	}
	return r.server.describeOwnStream(ctx, r.stream)
}

// describeStream asks the stream's master for its state.
func (s *Server) describeStream(ctx context.Context, st *stream) ([]byte, error) {
	if s.leads(st) {
		return s.describeOwnStream(ctx, st)
	}
	answer, err := s.ask(ctx, st, apiPrefix+"STREAM.INFO."+st.name)
	if err != nil {
		return nil, err
	}
	var info streamInfo
	if err := json.Unmarshal(answer, &info); err != nil {
		return nil, err
	}
	if info.Error != nil {
		return nil, info.Error
	}
	info.Config = st.config // the master may not have heard of a change yet
	return encode(info), nil
}

func (s *Server) describeOwnStream(ctx context.Context, st *stream) ([]byte, error) {
	groups, err := s.consumersOf(ctx, st)
	if err != nil {
		return nil, err
	}
	bounds := st.partition.Log.Bounds()
	state := streamState{Messages: bounds.Committed - bounds.First, Bytes: st.size(), LastSeq: bounds.Committed, Consumers: len(groups)}
	if bounds.Committed > 0 {
		state.FirstSeq, state.LastTime = bounds.First+1, time.UnixMilli(bounds.LastTime).UTC()
	}
	// A first message that cannot be read has no time to show; whoever reads it is told why.
	_ = st.each(bounds.First, bounds.First+1, func(_ uint64, stored int64, _ *protocol.Message) {
		state.FirstTime = time.UnixMilli(stored).UTC()
	})
	return encode(streamInfo{Config: st.config, Created: st.definition.Created, State: state, Now: time.Now().UTC()}), nil
}

func streamPurge(ctx context.Context, r *request) ([]byte, error) {
	var wanted struct {
		Seq  uint64 `json:"seq"`
		Keep uint64 `json:"keep"`
	}
	st := r.stream
	if err := decode(r.body, &wanted, nil); err != nil {
		return nil, err
	} else if wanted.Seq > 0 && wanted.Keep > 0 {
		return nil, errBadRequest.saying("give seq or keep, not both")
	} else if st.config.DenyPurge {
		return nil, errPurgeDenied
	}
	end, err := st.partition.Locate(ctx, protocol.Position{Kind: protocol.Last})
	if err != nil {
		return nil, err
	}
	first, floor := st.partition.Log.Bounds().First, end-min(end, wanted.Keep)
	if wanted.Seq > 0 {
		floor = min(end, wanted.Seq-1)
	}
	// The label takes the purge to the replicas.
	_, _, err = r.server.broker.ChangeTopic(ctx, st.topic.Name, func(definition *protocol.Topic) error {
		if definition.ID != st.topic.ID {
			return errNoStream
		}
		setLabel(definition, purgedLabel, strconv.AppendUint(nil, max(floor, purgedOf(definition)), 10))
		return nil
	})
	if err != nil {
		return nil, err
	}
	if err := errors.Join(st.partition.Trim(ctx, floor), r.server.broker.Store().Checkpoint()); err != nil {
		return nil, err
	}
	r.server.finishBelow(st, floor)
	return encode(struct {
		Success bool   `json:"success"`
		Purged  uint64 `json:"purged"`
	}{true, max(floor, first) - first}), nil
}

func streamGet(_ context.Context, r *request) ([]byte, error) {
	var wanted struct {
		Seq uint64 `json:"seq"`
	}
	if err := decode(r.body, &wanted, nil); err != nil {
		return nil, err
	} else if wanted.Seq == 0 {
		return nil, errBadRequest.saying("give the message's seq")
	}
	type storedMessage struct {
		Subject string    `json:"subject"`
		Seq     uint64    `json:"seq"`
		Header  []byte    `json:"hdrs,omitempty"`
		Data    []byte    `json:"data,omitempty"`
		Time    time.Time `json:"time"`
	}
	var answer []byte
	err := r.stream.each(wanted.Seq-1, wanted.Seq, func(_ uint64, stored int64, m *protocol.Message) {
		subject, header := r.stream.present(m, nil)
		answer = encode(map[string]storedMessage{"message": {string(subject), wanted.Seq, header, m.Payload, time.UnixMilli(stored).UTC()}})
	})
	if errors.Is(err, protocol.OutOfRange) || err == nil && answer == nil {
		err = errNoMessage
	}
	return answer, err
}
