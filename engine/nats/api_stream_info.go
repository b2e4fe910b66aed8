package nats

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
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
