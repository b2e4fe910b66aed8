package engine

import (
	"context"
	"math"

	"github.com/imagomq/imago/engine/filter"
	"github.com/imagomq/imago/engine/log"
	"github.com/imagomq/imago/protocol"
)

// Output sends stored messages in answer to a request, as MSG lines or as BATCH frames.
type Output struct {
	Batches bool // format=batch
	// ClientVerifies lets whole stored batches go out with only their headers checked.
	ClientVerifies bool
	// The output is Full at either limit, except that the first message always fits. Bytes counts
	// payloads in MSG lines, and whole batches in BATCH frames.
	MaxCount, MaxBytes int
	Count, Bytes       int

	request   *Request
	refused   bool // a message did not fit
	partition *Partition
	attempt   int
}

// Defaults of the max and bytes options.
const (
	defaultTextCount = 100
	defaultBytes     = 1 << 20
)

// NewOutput reads the max, bytes and format options, and verify.
func (r *Request) NewOutput(o *protocol.Operands) *Output {
	out := &Output{request: r, Batches: o.Choice("format", "text", "batch") == "batch"}
	out.ClientVerifies = o.Choice("verify", "broker", "client") == "client"
	count, size := defaultTextCount, int64(defaultBytes)
	if out.Batches {
		count = math.MaxInt32
	} else if o.Has("max") {
		size = math.MaxInt64
	}
	if r.Verb == protocol.Find { // it has no next= to go on from, so no match is left out unasked
		count, size = math.MaxInt32, math.MaxInt64
	}
	out.MaxCount, out.MaxBytes = o.Int("max", count, 1, math.MaxInt32), int(max(1, o.Size("bytes", size)))
	return out
}

// Full reports whether the output takes no more.
func (out *Output) Full() bool {
	return out.refused || out.Count >= out.MaxCount || out.Bytes >= out.MaxBytes
}

// Selection says which of a partition's messages to send.
type Selection struct {
	From, Until uint64
	Filter      *filter.Filter
	// Match, if set, must pass a message too.
	Match func(*protocol.Message) bool
	// Attempt, if set, is shown with each message.
	Attempt int
}

// Copy sends the selected messages that are committed, until the output is full, and returns the
// offset at which it stopped. It waits for the disk and for the client, and holds no segment while it
// waits for the client. Errors are those of log.Log.Read.
func (out *Output) Copy(ctx context.Context, p *Partition, sel Selection) (next uint64, err error) {
	out.partition, out.attempt = p, sel.Attempt
	count, size := out.Count, out.Bytes
	defer func() { p.Topic.countOut(out.Count-count, out.Bytes-size) }()

	c := copier{Output: out, Selection: sel, matcher: sel.Filter.Matcher()}
	c.Until = min(c.Until, p.Log.Committed())
	for first := true; first || c.From < c.Until && !out.Full() && ctx.Err() == nil; first = false {
		c.From = p.skipUntagged(c.From, c.Until, sel.Filter)
		if err := c.withRoom(c.step); err != nil {
			return c.From, err
		}
	}
	return c.From, nil
}

// Add sends the messages of a sound batch that was read elsewhere, until the output is full.
func (out *Output) Add(p *Partition, b protocol.Batch) error {
	out.partition, out.attempt = p, 0
	c := copier{Output: out, Selection: Selection{From: b.Offset(), Until: b.Next()}}
	for c.From < c.Until && !out.Full() {
		if err := c.withRoom(func() error { return c.run(log.Run(b)) }); err != nil {
			return err
		}
	}
	return nil
}

// copier is one call of Copy. Its From advances.
type copier struct {
	*Output
	Selection
	matcher *filter.Matcher

	// These are borrowed for a step, so a request that waits holds neither.
	scratch *[]byte
	parts   *[]byte // batches made for the frame being built
}

// withRoom is Request.withRoom for a step that needs the copier's buffers.
func (c *copier) withRoom(step func() error) error {
	return c.request.withRoom(func() error {
		c.scratch, c.parts = borrowBuffer(), borrowBuffer()
		defer returnBuffer(c.scratch)
		defer returnBuffer(c.parts)
		return step()
	})
}

func (c *copier) step() error {
	const step = 1 << 20
	l, from, until, size := c.partition.Log, c.From, c.Until, sendSize
	if c.unfiltered() {
		until = min(until, from+uint64(c.MaxCount-c.Count))
	}
	if c.unfiltered() && c.Batches {
		size = min(step, c.MaxBytes-c.Bytes)
		if c.ClientVerifies {
			err := l.ReadUnverified(from, until, size, func(run log.Run) error {
				c.sendWhole(run)
				return nil
			})
			if err != nil || c.From > from || c.Full() {
				return err
			}
			size = 1 // the next batch must be cut, and a part gets a checksum of its own
		}
	}
	return l.Read(from, until, size, c.run)
}

func (c *copier) unfiltered() bool { return c.Filter == nil && c.Match == nil }

func (c *copier) run(run log.Run) error {
	defer c.sendParts()
	for {
		run = c.sendWhole(run)
		if len(run) == 0 || c.Full() || len(c.request.Out)+len(*c.parts) >= 4*sendSize {
			return nil
		}
		var b protocol.Batch
		if b, run = run.Cut(); !c.Filter.MayMatch(b) {
			c.From = min(b.Next(), c.Until)
		} else if err := c.pick(b); err != nil {
			return err
		}
	}
}

// sendWhole sends, in one frame, the first batches of a run that can go out unchanged. It returns the rest.
func (c *copier) sendWhole(run log.Run) (rest log.Run) {
	for rest = run; c.Batches && c.unfiltered() && len(rest) > 0 && !c.Full(); {
		b, after := rest.Cut()
		if c.refused = c.Count > 0 && c.Bytes+len(b) > c.MaxBytes; c.refused || !c.takesWhole(b) {
			break
		}
		rest, c.From, c.Count, c.Bytes = after, b.Next(), c.Count+b.Count(), c.Bytes+len(b)
	}
	if len(rest) < len(run) {
		c.sendParts()
		c.sendFrame(run[:len(run)-len(rest)])
	}
	return rest
}

func (c *copier) takesWhole(b protocol.Batch) bool {
	return b.Offset() == c.From && b.Next() <= c.Until && b.Count() <= c.MaxCount-c.Count
}

// pick goes through a batch message by message.
func (c *copier) pick(b protocol.Batch) error {
	records, err := storedRecords(b, c.scratch)
	if err != nil {
		return err
	}
	records.Take(int(c.From - b.Offset()))

	var m protocol.Message
	picked, start := 0, records // a run of picked messages, which becomes a batch
	endRun := func(end protocol.Records) {
		if picked > 0 {
			*c.parts = b.AppendPart(*c.parts, c.From-uint64(picked), picked, start[:len(start)-len(end)])
		}
		picked = 0
	}
	for ; c.From < c.Until && !c.Full() && len(c.request.Out) < 4*sendSize; c.From++ {
		rest := records
		if !rest.Next(&m) {
			break
		}
		if !c.matcher.Match(&m) || c.Match != nil && !c.Match(&m) {
			endRun(records)
			records, start = rest, rest
			continue
		}
		if c.refused = c.Count > 0 && c.Bytes+len(m.Payload) > c.MaxBytes; c.refused {
			break
		}
		if c.Batches {
			picked++
		} else {
			c.sendText(b, c.From, &m)
		}
		records, c.Count, c.Bytes = rest, c.Count+1, c.Bytes+len(m.Payload)
	}
	endRun(records)
	return nil
}

// storedRecords opens a batch from a log. Its error says where a reader can go on.
func storedRecords(b protocol.Batch, scratch *[]byte) (protocol.Records, error) {
	records, err := b.Records(scratch)
	if err != nil {
		damage := protocol.AsError(err, protocol.Corrupt)
		damage.Next = b.Next()
		return nil, damage
	}
	return records, nil
}

func (out *Output) line(verb *protocol.Verb) protocol.Line {
	r, p := out.request, out.partition
	return append(append(protocol.NewLine(r.Out, r.Tag, verb), ' '), p.Topic.Name...).Number(uint64(p.Number))
}

func (out *Output) sendText(b protocol.Batch, offset uint64, m *protocol.Message) {
	out.finish(out.line(protocol.Msg).Number(offset).Time("time", b.Time()).Fields(m), m.Payload)
}

func (c *copier) sendParts() {
	c.sendFrame(*c.parts)
	*c.parts = protocol.Reuse(*c.parts)
}

func (out *Output) sendFrame(batches []byte) {
	if len(batches) > 0 {
		out.finish(out.line(protocol.Batches), batches)
	}
}

var lineEnd = []byte(protocol.LineEnd)

// finish adds the payload, which goes straight from where it lies to the socket if it is large.
func (out *Output) finish(line protocol.Line, payload []byte) {
	if out.attempt > 0 {
		line = line.Uint("attempt", uint64(out.attempt))
	}
	if r := out.request; len(payload) < worthAWrite {
		r.Out = line.Payload(payload)
	} else {
		r.Out = line.Size(len(payload))
		r.Send(payload, lineEnd)
	}
}
