package engine

import (
	"cmp"
	"context"
	"errors"

	"github.com/imagomq/imago/protocol"
)

// errMustWait is how a publish that may not wait says that it would have to.
var errMustWait = errors.New("the publish must wait")

func isPublish(f *protocol.Frame) bool { return f.Verb == protocol.Pub || f.Verb == protocol.BatchPub }

// publish gives a PUB or BPUB to the session's Publisher, or refuses it. It returns false, having done
// neither, if it would have to wait and may not.
func (s *Session) publish(mayWait bool, f *protocol.Frame) bool {
	var err error
	if f.Verb == protocol.BatchPub {
		err = s.publishBatch(mayWait, f)
	} else {
		err = s.publishMessage(mayWait, f)
	}
	switch {
	case err == nil:
	case errors.Is(err, errMustWait):
		return false
	default:
		s.refuse(f, err)
	}
	return true
}

func (s *Session) publishMessage(mayWait bool, f *protocol.Frame) error {
	m, number, err := s.readMessage(f)
	if err != nil {
		return err
	}
	t, err := s.publishTarget(f.Args[0])
	if errors.Is(err, protocol.NoTopic) {
		if !mayWait {
			return errMustWait
		}
		t, s.created, err = s.broker.openTopicFor(context.Background(), string(f.Args[0]), number)
	}
	if err != nil {
		return err
	}
	var p *Partition
	if number == anyPartition {
		p, err = s.Publisher.place(t, m)
	} else {
		p, err = t.Partition(number)
	}
	if err == nil {
		err = s.makeReady(mayWait, p, m.Due != 0)
	}
	if err == nil {
		s.Publisher.Add(p, m, number == anyPartition && len(m.Placement()) == 0, f.Tag)
	} else if s.created {
		return afterCreation(refusal(err))
	}
	return err
}

// afterCreation is the refusal of a publish that did create its topic.
func afterCreation(err *protocol.Error) *protocol.Error {
	told := *err
	told.Text += " (the topic was created)"
	return &told
}

const anyPartition = -1

func (s *Session) readMessage(f *protocol.Frame) (m *protocol.Message, partition int, err error) {
	m = &s.message
	*m = protocol.Message{Payload: f.Payload, Headers: m.Headers[:0]}
	steered := false
	for _, option := range f.Options {
		switch name, isHeader := option.Header(); {
		case isHeader:
			m.Headers = m.Headers.Append(name, option.Value)
		case option.Is("key"):
			m.Key = option.Value
		case option.Is("tag"):
			m.Tag = option.Value
		case option.Is("id"):
			m.ID = option.Value
		default:
			steered = true
		}
	}
	if partition = anyPartition; steered {
		if partition, m.Due, err = s.readSteering(f); err != nil {
			return nil, 0, err
		}
	}
	return m, partition, m.Check(s.broker.Settings().MaxPayload)
}

// readSteering reads the options that say where and when a message is delivered.
func (s *Session) readSteering(f *protocol.Frame) (partition int, due protocol.Due, err error) {
	o := f.Operands()
	partition = o.Int("partition", anyPartition, 0, protocol.MaxPartitions)
	due = protocol.DueAfter(o.Duration("delay", 0, protocol.MaxDelay))
	if o.Has("at") {
		if o.Has("delay") {
			return 0, 0, protocol.Syntax.Errorf("give delay or at, not both")
		}
		due = protocol.DueAt(o.Time("at"))
	}
	return partition, due, cmp.Or(o.Err(), s.broker.checkDue(due))
}

func (b *Broker) checkDue(due protocol.Due) error {
	if due > 0 && due > protocol.DueAt(b.now().Add(protocol.MaxDelay)) {
		return protocol.TooLarge.Errorf("the due time is more than %s away", protocol.FormatDuration(protocol.MaxDelay))
	}
	return nil
}

func (s *Session) publishBatch(mayWait bool, f *protocol.Frame) error {
	o := f.Operands()
	number := o.Partition(1)
	if err := o.Err(); err != nil {
		return err
	}
	t, err := s.publishTarget(f.Args[0])
	if err != nil {
		return err
	}
	p, err := t.Partition(number)
	if err != nil {
		return err
	}
	header, sound := protocol.FirstBatch(f.Payload)
	if sound {
		const quickToCheck = 2 * protocol.MaxReused
		if !mayWait && header.RecordsSize() > quickToCheck {
			return errMustWait
		}
		if err := s.makeReady(mayWait, p, header.Has(protocol.Delayed)); err != nil {
			return err
		}
	}
	b, err := s.broker.validate(f.Payload)
	if err == nil {
		s.Publisher.addBatch(p, b, f.Tag)
	}
	return err
}

func (b *Broker) validate(data []byte) (protocol.Batch, error) {
	scratch := borrowBuffer()
	defer returnBuffer(scratch)
	batch, err := protocol.ValidateBatch(data, b.Settings().MaxPayload, scratch)
	if err != nil {
		return nil, err
	}
	if origin := batch.Origin(); origin.Producer >= protocol.FirstMover || origin.Producer != 0 && origin.Sequence == 0 {
		return nil, protocol.Syntax.Errorf("a batch's producer must be below 2^63, and its sequence from 1")
	}
	if !batch.Has(protocol.Delayed) {
		return batch, nil
	}
	records, err := batch.Records(scratch)
	latest := protocol.Due(0)
	for m := new(protocol.Message); records.Next(m); {
		latest = max(latest, m.Due)
	}
	return batch, errors.Join(err, b.checkDue(latest))
}

// publishTarget finds a topic to which the user may publish. Runs of publishes name the same one.
func (s *Session) publishTarget(name []byte) (*Topic, error) {
	settings := s.broker.Settings()
	if t := s.target; t != nil && t.Name == string(name) && s.targetSettings == settings && !t.deleted.Load() {
		return t, nil
	}
	topic := string(name)
	if err := s.User().Check(protocol.RightPublish, topic); err != nil {
		return nil, err
	}
	t, err := s.broker.Topic(topic)
	s.target, s.targetSettings = t, settings
	return t, err
}

func (s *Session) makeReady(mayWait bool, p *Partition, delayed bool) error {
	switch {
	case s.Publisher.Ready(p, delayed):
		return nil
	case !mayWait:
		return errMustWait
	default:
		return s.Publisher.Prepare(p, delayed)
	}
}

// publishReplies answers the publishes that arrived together, in one write.
type publishReplies struct {
	slot    protocol.Slot
	created bool // the first one created its topic
}

// Published implements Listener.
func (r publishReplies) Published(pub *Publication) {
	buf := borrowBuffer()
	defer returnBuffer(buf)
	out := *buf
	for o := range pub.Outcomes() {
		if o.Err != nil {
			if r.created {
				o.Err, r.created = afterCreation(o.Err), false
			}
			out = protocol.AppendError(out, o.Note, o.Err)
			continue
		}
		line := protocol.NewLine(out, o.Note, protocol.OK)
		switch {
		case o.receipt != nil:
			line = line.Receipt(o.receipt)
		case o.Due != 0:
			line = line.Time("due", o.Due)
		default:
			line = line.Uint("partition", uint64(o.Partition)).Uint("offset", o.Offset)
		}
		out = line.Flag("duplicate", o.Duplicate).Flag("created", r.created).End()
		r.created = false
	}
	*buf = out
	r.slot.Fill(out)
}
