package nats

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/imagomq/imago/protocol"
)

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
