package nats

import (
	"context"
	"crypto/rand"
	"time"
)

// leads reports whether this broker is the master of a stream.
func (s *Server) leads(st *stream) bool {
	_, err := s.broker.Term()
	return err == nil && st.partition.IsLocal()
}

func (s *Server) linkToMaster(st *stream) *link {
	return s.router.link(s.broker.Brokers()[st.partition.Shard].Master)
}

// reaches reports whether this broker is the master of a stream, or has a link to it.
func (s *Server) reaches(st *stream) bool { return s.leads(st) || s.linkToMaster(st) != nil }

// await gives the cluster some time to settle.
func await(ctx context.Context, settled func() bool) {
	for deadline := time.Now().Add(patience); !settled() && ctx.Err() == nil && time.Now().Before(deadline); {
		time.Sleep(stallTime)
	}
}

func (s *Server) awaitMaster(ctx context.Context, st *stream) {
	await(ctx, func() bool { return s.reaches(st) })
}

// forward sends a request to the master of its stream, which answers on the reply subject. It
// reports whether there is a way there.
func (s *Server) forward(out *outbox, st *stream, m *message) bool {
	return out.relay(s.linkToMaster(st), askVerb, m, "")
}

// ask makes a request of this broker's own to the master of a stream.
func (s *Server) ask(ctx context.Context, st *stream, subject string) ([]byte, error) {
	s.awaitMaster(ctx, st)
	sub := &subscription{interest: interest{subject: inboxPrefix + rand.Text()}, answer: make(chan []byte, 1)}
	s.router.add(sub)
	defer s.router.remove(sub)
	out := outbox{router: &s.router}
	if !s.forward(&out, st, &message{subject: []byte(subject), reply: []byte(sub.subject)}) {
		return nil, errUnavailable
	}
	out.flush()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	select {
	case answer := <-sub.answer:
		return answer, nil
	case <-ctx.Done():
		return nil, errUnavailable
	}
}
