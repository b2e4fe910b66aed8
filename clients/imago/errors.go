package imago

import (
	"errors"
	"fmt"
	"io"

	"github.com/imagomq/imago/protocol"
)

// The broker's refusals, for errors.Is. [protocol.Codes] describes each, and errors.As finds the
// whole reply as a [*protocol.Error].
const (
	ErrSyntax      = protocol.Syntax
	ErrBadName     = protocol.BadName
	ErrBadFilter   = protocol.BadFilter
	ErrTooLarge    = protocol.TooLarge
	ErrLimit       = protocol.Limit
	ErrNoTopic     = protocol.NoTopic
	ErrNoPartition = protocol.NoPartition
	ErrNoGroup     = protocol.NoGroup
	ErrOutOfRange  = protocol.OutOfRange
	ErrConflict    = protocol.Conflict
	ErrFenced      = protocol.Fenced
	ErrCorrupt     = protocol.Corrupt
	ErrDenied      = protocol.Denied
	ErrStorage     = protocol.Storage
	ErrDiskFull    = protocol.DiskFull
	ErrUnavailable = protocol.Unavailable
)

// Failures that the client finds itself.
var (
	// ErrClosed means that the client, producer or reader was closed.
	ErrClosed = errors.New("closed")
	// ErrConnection means that a broker could not be reached, or that the connection to it broke.
	ErrConnection = errors.New("no connection")
	// ErrTimeout means that retries went on for as long as they may. It wraps the last failure.
	ErrTimeout = errors.New("timed out")
	// ErrExpired is the cause of a [GapError] for messages that retention has removed.
	ErrExpired = errors.New("the messages have expired")
	// ErrRecreated is the cause of a [GapError] for a topic that was deleted and made again.
	ErrRecreated = errors.New("the topic was deleted and created again")
)

// PublishError is the failure of messages that a producer had accepted.
type PublishError struct {
	Topic     string
	Partition int
	// MaybeStored means that the messages may be in the log after all. Without it they are not.
	MaybeStored bool
	Err         error
}

func (e *PublishError) Error() string {
	fate := "not stored"
	if e.MaybeStored {
		fate = "may have been stored"
	}
	return fmt.Sprintf("publish to %s, partition %d (%s): %v", e.Topic, e.Partition, fate, e.Err)
}

// Unwrap returns the cause.
func (e *PublishError) Unwrap() error { return e.Err }

// MaybeStored reports whether a publish that failed with err may have been stored all the same.
func MaybeStored(err error) bool {
	if failure, ok := errors.AsType[*PublishError](err); ok {
		return failure.MaybeStored
	}
	refusal, ok := errors.AsType[*protocol.Error](err)
	return ok && refusal.MaybeStored
}

// GapError reports messages that can no longer be read. Reading goes on after them.
type GapError struct {
	Topic     string
	Partition int
	// From is the first offset missed, and Next is where reading goes on. In a recreated topic Next
	// means nothing: reading goes on from its first message.
	From, Next uint64
	// Err is or wraps ErrExpired, ErrCorrupt or ErrRecreated.
	Err error
}

func (e *GapError) Error() string {
	if errors.Is(e.Err, ErrRecreated) {
		return fmt.Sprintf("%s, partition %d: %v; reading on from its first message", e.Topic, e.Partition, e.Err)
	}
	return fmt.Sprintf("%s, partition %d: skipped offsets %d to %d: %v", e.Topic, e.Partition, e.From, e.Next-1, e.Err)
}

// Unwrap returns the cause.
func (e *GapError) Unwrap() error { return e.Err }

// retriable reports whether the request that failed with err may succeed later, or elsewhere.
func retriable(err error) bool {
	if refusal, ok := errors.AsType[*protocol.Error](err); ok && refusal.Code.Retriable() {
		return true
	}
	return errors.Is(err, ErrConnection)
}

func connectionError(addr string, cause error) error {
	if errors.Is(cause, io.EOF) { // which a caller would take for the end of a backlog
		cause = errors.New("the broker closed it")
	}
	return fmt.Errorf("%w to %s: %w", ErrConnection, addr, cause)
}
