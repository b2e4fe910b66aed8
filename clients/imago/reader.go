package imago

import (
	"cmp"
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
	// FetchBytes is how much is asked for at a time; 0 means 2 MiB. A larger message still comes.
	FetchBytes int
}

// Reader reads one partition in order, and stores nothing on the broker. It fetches ahead while its
// caller works. It is for one goroutine, except that any may call Close.
type Reader struct {
	ctx    context.Context
	cancel context.CancelCauseFunc

	record  Record
	cursor  cursor
	gap     error // met on opening
	fetcher *fetcher
	behind  chan fetched // set while a goroutine has the fetcher
}

type fetched struct {
	messages cursor
	err      error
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
	config.FetchBytes = cmp.Or(config.FetchBytes, 2<<20)
	r := &Reader{fetcher: &fetcher{client: c, topic: topic, partition: partition, config: config, position: config.From}}
	if r.cursor, r.gap = r.fetcher.fetch(ctx); !canGoOn(r.gap) {
		return nil, r.gap
	}
	r.ctx, r.cancel = context.WithCancelCause(c.ctx)
	return r, nil
}

// Next returns the next message, waiting for one if need be. The record is valid until the next
// call. With Drain, the end is [io.EOF].
//
// No error is final. After a [*GapError] the reader goes on past the gap, and after any other it
// tries the same place again.
func (r *Reader) Next(ctx context.Context) (*Record, error) {
	for {
		if r.cursor.left == 0 {
			if err := r.refill(ctx); err != nil {
				return nil, err
			}
		}
		gap := r.cursor.next(&r.record)
		switch {
		case gap == nil:
			return &r.record, nil
		case !r.fetcher.doubt(gap.From):
			return nil, gap
		}
		r.cursor.free()
	}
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

// refill waits for more messages, and asks for those after them.
func (r *Reader) refill(ctx context.Context) (err error) {
	if err, r.gap = r.gap, nil; err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.ctx, cancel)()
	for r.cursor.left == 0 && err == nil {
		r.cursor.free()
		if err = cmp.Or(r.ctx.Err(), ctx.Err()); err == nil {
			r.cursor, err = r.fetch(ctx)
		}
	}
	if err == nil {
		r.fetcher.askAhead(ctx)
	} else if r.ctx.Err() != nil {
		return ErrClosed
	}
	return err
}

// fetch works on the caller's goroutine, which is quickest. If the context ends while there is no GET to
// wait for, a goroutine takes over, or a caller that polls might never outlast a dial or a retry.
func (r *Reader) fetch(ctx context.Context) (cursor, error) {
	if r.behind != nil {
		select {
		case f := <-r.behind:
			r.behind = nil
			return f.messages, f.err
		case <-ctx.Done():
			return cursor{}, ctx.Err()
		}
	}
	messages, err := r.fetcher.fetch(ctx)
	if ctx.Err() == nil || !errors.Is(err, ctx.Err()) {
		return messages, err
	}
	if r.fetcher.asked == nil {
		behind := make(chan fetched, 1)
		r.behind = behind
		r.fetcher.client.spawn(func() { // unless the client is closed, and with it the reader
			messages, err := r.fetcher.fetch(r.ctx)
			behind <- fetched{messages, err}
		})
	}
	return cursor{}, ctx.Err()
}

func canGoOn(err error) bool {
	_, gap := errors.AsType[*GapError](err)
	return err == nil || gap
}
