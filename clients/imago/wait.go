package imago

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"
)

// turn is a mutex for which the wait can be cancelled.
type turn chan struct{}

func newTurn() turn { return make(turn, 1) }

func (t turn) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t turn) give() { <-t }

// bell wakes one goroutine. Rings that it has not yet heard count as one.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// signal wakes all who wait for a change, and costs nothing while nobody does. Its owner's lock guards it.
type signal struct{ waited chan struct{} }

// next returns a channel that the next raise closes.
func (s *signal) next() <-chan struct{} {
	if s.waited == nil {
		s.waited = make(chan struct{})
	}
	return s.waited
}

func (s *signal) raise() {
	if s.waited != nil {
		close(s.waited)
		s.waited = nil
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// pause waits a while, and reports whether it lasted to its end.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// backoff gives the pauses between tries. They stay short, so that a new master is found soon.
type backoff struct{ last time.Duration }

func (b *backoff) next() time.Duration {
	const shortest, longest = 5 * time.Millisecond, 250 * time.Millisecond
	b.last = min(max(2*b.last, shortest), longest)
	return b.last/2 + rand.N(b.last/2)
}

// retry repeats try while its failure is retriable, until the client's timeout has passed since the
// first failure.
func (c *Client) retry(ctx context.Context, try func() error) error {
	var pauses backoff
	var since time.Time
	for {
		err := try()
		switch {
		case !retriable(err):
			return err
		case since.IsZero():
			since = time.Now()
			c.log.Warn("request failed; retrying", "error", err)
		case time.Since(since) > c.timeout:
			return timeoutError(c.timeout, err)
		}
		if !pause(ctx, pauses.next()) {
			return fmt.Errorf("%w while retrying after: %w", ctx.Err(), err)
		}
	}
}

func timeoutError(after time.Duration, last error) error {
	return fmt.Errorf("%w after %v: %w", ErrTimeout, after, last)
}
