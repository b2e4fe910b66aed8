package imago

import (
	"context"
	"errors"
	"io"
	"iter"
	"strings"
	"time"

	"github.com/imagomq/imago/protocol"
)

// Position is a place to start reading. The zero value is the oldest message kept.
// [protocol.ParsePosition] reads one from text.
type Position = protocol.Position

// FromFirst is the oldest message kept.
func FromFirst() Position { return Position{Kind: protocol.First} }

// FromLast is after the newest message.
func FromLast() Position { return Position{Kind: protocol.Last} }

// FromOffset is the message with this offset.
func FromOffset(offset uint64) Position { return Position{Kind: protocol.AtOffset, Offset: offset} }

// FromTime is the first message stored at or after t.
func FromTime(t time.Time) Position { return Position{Kind: protocol.AtTime, Time: t} }

// Filter selects messages on the broker, exactly. The zero value selects all.
type Filter struct {
	Tags  []string // any of these
	Where string   // an expression over key, tag and the headers, such as h.region == 'eu'
}

func (f Filter) check() error {
	for _, tag := range f.Tags {
		if tag == "" || strings.Contains(tag, ",") {
			return ErrBadFilter.Errorf("the tag %s is empty or has a comma; match it with Where", protocol.Excerpt(tag))
		}
	}
	return nil
}

func (f Filter) addTo(l protocol.Line) protocol.Line {
	return l.Text("tag", strings.Join(f.Tags, ",")).Text("where", f.Where)
}

// ReaderConfig says what a Reader reads. The zero value follows every message from the first.
type ReaderConfig struct {
	From   Position
	Filter Filter
	// Drain ends the reader once it has passed what the partition held when it was opened.
	Drain bool
	// FetchBytes is how much is asked for at a time; 0 means 1 MiB. A larger message still comes.
	FetchBytes int
}

// Reader reads one partition in order, and stores nothing on the broker. It fetches ahead while its
// caller works. It is for one goroutine, except that any may call Close.
type Reader struct {
	ctx    context.Context
	cancel context.CancelCauseFunc

	cursor  cursor
	then    error // what follows the cursor's messages
	fetcher *fetcher
	fetched chan fetched // nil while no goroutine runs the fetcher
}

// fetched is some messages, or none, and then perhaps an error.
type fetched struct {
	cursor cursor
	err    error
}

// NewReader opens a partition. Its starting position is fixed by the time that it returns, and the
// context covers only that.
func (c *Client) NewReader(ctx context.Context, topic string, partition int, config ReaderConfig) (*Reader, error) {
	if err := config.Filter.check(); err != nil {
		return nil, err
	}
	if config.FetchBytes < 0 || config.FetchBytes > protocol.MaxPayload {
		return nil, ErrSyntax.Errorf("FetchBytes must be from 0 to 1 GiB, not %d", config.FetchBytes)
	}
	r := &Reader{fetcher: &fetcher{client: c, topic: topic, partition: partition, config: config, position: config.From}}
	first := r.fetcher.fetch(ctx)
	if !canGoOn(first.err) {
		return nil, first.err
	}
	r.ctx, r.cancel = context.WithCancelCause(c.ctx)
	r.cursor, r.then = first.cursor, first.err
	return r, nil
}

// Next returns the next message, waiting for one if need be. The record is valid until the next
// call. With Drain, the end is [io.EOF].
//
// No error is final. After a [*GapError] the reader goes on past the gap, and after any other it
// tries the same place again.
func (r *Reader) Next(ctx context.Context) (*Record, error) {
	for r.cursor.left == 0 {
		if err := r.refill(ctx); err != nil {
			return nil, err
		}
	}
	return r.cursor.next()
}

// Buffered is how many messages Next can return without waiting. A caller that buffers its output
// flushes when it is 0.
func (r *Reader) Buffered() int { return r.cursor.left }

// All yields what Next returns. It goes on after a [*GapError], and ends after any other error or,
// with Drain, at the end of the backlog.
func (r *Reader) All(ctx context.Context) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		for {
			record, err := r.Next(ctx)
			if err == nil {
				if !yield(record, nil) {
					return
				}
			} else if errors.Is(err, io.EOF) || !yield(nil, err) || !canGoOn(err) {
				return
			}
		}
	}
}

// Close stops fetching. Next fails with ErrClosed once what is buffered has been read.
func (r *Reader) Close() { r.cancel(ErrClosed) }

func (r *Reader) refill(ctx context.Context) error {
	r.cursor.free()
	if err := r.then; err != nil {
		if r.then = nil; !canGoOn(err) {
			r.fetched = nil
		}
		return err
	}
	if r.ctx.Err() != nil {
		return ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if r.fetched == nil {
		results := make(chan fetched)
		r.fetched = results
		r.fetcher.client.spawn(func() { r.fetchAhead(results) })
	}
	select {
	case f := <-r.fetched:
		r.cursor, r.then = f.cursor, f.err
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-r.ctx.Done():
		return ErrClosed
	}
}

// fetchAhead keeps one fetch ahead of the caller. It ends at a failure, so that a later try is as
// fresh as the call that asks for it.
func (r *Reader) fetchAhead(results chan<- fetched) {
	for {
		f := r.fetcher.fetch(r.ctx)
		if r.ctx.Err() != nil {
			return
		}
		if f.cursor.left == 0 && f.err == nil {
			continue
		}
		select {
		case results <- f:
		case <-r.ctx.Done():
			return
		}
		if !canGoOn(f.err) {
			return
		}
	}
}

func canGoOn(err error) bool {
	_, gap := errors.AsType[*GapError](err)
	return err == nil || gap
}
