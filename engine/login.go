package engine

import (
	"context"
	"errors"

	"github.com/imagomq/imago/engine/access"
	"github.com/imagomq/imago/protocol"
)

// MaxFailedLogins closes a connection.
const MaxFailedLogins = 3

// User is who the client is, by the present settings. It is nil if they must log in.
func (s *Session) User() *access.User { return s.broker.Settings().Users.Current(s.user.Load()) }

// Login checks a password, which may take a while. Only Session.Do may call it.
func (s *Session) Login(ctx context.Context, name, password string) error {
	user, err := s.broker.Settings().Users.Login(ctx, name, password)
	if errors.Is(err, protocol.Denied) {
		s.broker.logger.Warn("refused a login", "client", s.Conn.RemoteAddr().String())
		if s.failedLogins++; s.failedLogins >= MaxFailedLogins {
			s.Conn.Finish()
		}
	}
	if err == nil {
		s.user.Store(user)
		s.target = nil
	}
	return err
}

// Trust gives every right to a connection that has proved to be another broker's.
func (s *Session) Trust() { s.user.Store(access.Everyone) }

// Trusted reports whether the connection is another broker's.
func (s *Session) Trusted() bool { return s.user.Load() == access.Everyone }

func (s *Session) authorize(f *protocol.Frame) error {
	user := s.User()
	if user == access.Everyone {
		return nil
	}
	topic := ""
	if f.Verb.NamesTopic() && len(f.Args) > 0 {
		topic = string(f.Args[0])
	}
	return user.Check(f.Verb.Right, topic)
}

func auth(ctx context.Context, r *Request) error {
	return r.Session.Login(ctx, string(r.Args[0]), string(r.Args[1]))
}
