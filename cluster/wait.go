package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/imagomq/imago/protocol"
)

func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// pause waits a while, and reports whether the context is still live.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// retryAfter is the pause after so many failures in a row: quick at first, as a failover is.
func retryAfter(failures int) time.Duration { return 2 * time.Millisecond << min(failures, 6) }

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// persist calls try until it succeeds, fails for good, or has failed for longer than a failover takes.
func (c *Cluster) persist(ctx context.Context, topic string, try func() error) error {
	var deadline time.Time
	for failures := 0; ; failures++ {
		err := try()
		if failures == 0 {
			deadline = time.Now().Add(c.patience())
		}
		if err == nil || errors.Is(err, errFinal) || !c.mayPass(err, topic) || time.Now().After(deadline) || !pause(ctx, retryAfter(failures)) {
			return err
		}
	}
}

// errFinal, joined to an error, stops persist from trying again, as when part of the reply has been sent.
var errFinal = errors.New("it cannot be tried again")

// mayPass reports whether another broker's refusal may only mean that the cluster is changing. One
// that has yet to hear of a topic that this broker has, or of its partition, soon will.
func (c *Cluster) mayPass(err error, topic string) bool {
	switch protocol.AsError(err, protocol.Unavailable).Code {
	case protocol.NotMaster, protocol.Unavailable, protocol.Sequence, protocol.Storage:
		return true
	case protocol.NoTopic, protocol.NoPartition:
		_, unknown := c.broker.Topic(topic)
		return unknown == nil
	default:
		return false
	}
}
