package nats

import (
	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/engine/access"
	"github.com/imagomq/imago/protocol"
)

// login is who a client is under one version of the settings.
type login struct {
	settings *engine.Settings
	user     *access.User
}

// user is nil once a reload has removed the client's user or changed their password.
func (c *client) user() *access.User {
	settings := c.server.broker.Settings()
	known := c.login.Load()
	if known == nil || known.settings != settings {
		known = &login{settings, c.session.User()}
		c.login.Store(known)
	}
	return known.user
}

// mayPublishLive treats a subject that no stream claims as the name of a topic. Anyone may answer to
// an inbox.
func (c *client) mayPublishLive(subject []byte) bool {
	user := c.user()
	return user == access.Everyone || hasPrefix(subject, inboxPrefix) || user.May(protocol.RightPublish, string(subject))
}

// mayAsk keeps a client from having the broker answer on a subject that is closed to the client.
func (c *client) mayAsk(m *message) bool { return len(m.reply) == 0 || c.mayPublishLive(m.reply) }

// maySubscribe refuses what could never bring a message. A wildcard brings those that are allowed.
func (c *client) maySubscribe(sub *subscription) bool {
	if c.user() == access.Everyone || sub.private || hasWildcard(sub.subject) {
		return true
	}
	subject, topic := []byte(sub.subject), ""
	if st := c.claimant(subject); st != nil {
		topic = st.topic.Name
	}
	return c.mayReceive(sub, subject, topic)
}

// mayReceive is asked for each message, so that a reload takes effect at once.
func (c *client) mayReceive(sub *subscription, subject []byte, topic string) bool {
	user := c.user()
	switch {
	case user == access.Everyone:
		return true
	case topic != "" && !user.May(protocol.RightConsume, topic):
		return false
	case topic != "" && !hasPrefix(subject, inboxPrefix):
		return true
	default:
		return sub.private && user != nil || user.May(protocol.RightConsume, string(subject))
	}
}
