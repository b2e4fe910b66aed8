package imago

import (
	"fmt"
	"log/slog"
)

// Notice is something that happened to a consumer, and that it went on after.
type Notice struct {
	Kind  NoticeKind
	Count uint64 // of messages, for Skipped, Expired and Damaged
	Err   error  // for Panicked and Retrying
}

// NoticeKind says what happened.
type NoticeKind uint8

// The kinds of notice.
const (
	TopicCreated   NoticeKind = iota + 1 // joining created the topic, which may be a typo
	Skipped                              // the group is new, and starts after older messages
	Expired                              // retention removed messages before the group had them
	Damaged                              // the group went on without messages that are damaged on disk
	TopicRecreated                       // the topic is a new one, and is read from its first message
	Panicked                             // a handler panicked, so its message is tried again
	LeftBehind                           // a drain ended while messages were with other members, or awaited a retry
	Retrying                             // a broker or the id cache failed
)

func (n Notice) String() string {
	switch n.Kind {
	case TopicCreated:
		return "created the topic"
	case Skipped:
		return fmt.Sprintf("the new group starts after %d older messages", n.Count)
	case Expired:
		return fmt.Sprintf("%d messages expired before the group read them", n.Count)
	case Damaged:
		return fmt.Sprintf("%d messages are damaged on disk, and were passed over", n.Count)
	case TopicRecreated:
		return ErrRecreated.Error() + "; reading on from its first message"
	case LeftBehind:
		return "what is left is with other members of the group, or awaits a retry"
	case Panicked:
		return n.Err.Error()
	default:
		return fmt.Sprintf("retrying after: %v", n.Err)
	}
}

func (k *Consumer) notify(n Notice) {
	if k.config.OnNotice != nil {
		k.noticing.Lock()
		defer k.noticing.Unlock()
		k.config.OnNotice(n)
		return
	}
	log, level := k.client.log, slog.LevelWarn
	switch {
	case n.Kind == TopicCreated || n.Kind == Skipped || n.Kind == LeftBehind:
		level = slog.LevelInfo
	case n.Kind != Retrying && log.Handler() == slog.DiscardHandler:
		log = slog.Default()
	}
	log.Log(k.ctx, level, n.String(), "topic", k.topic, "group", k.group)
}
