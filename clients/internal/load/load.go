// Package load makes the messages of a load test and checks them when they are read back. A payload
// is a function of its sender and its number, so nothing that was sent needs to be kept.
//
// It imports protocol and the Go client, and nothing of the broker.
package load

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/imagomq/imago/protocol"
)

const (
	// MinSize is the smallest payload: a label, and enough after it to show a change to the label.
	MinSize = 2 * labelSize
	// Unique as Shape.Keys gives every message a key of its own.
	Unique = math.MaxInt

	labelSize  = 8
	numberBits = 40      // a label is the sender's number, and then the message's
	period     = 1048573 // a prime, larger than a batch, after which the random bytes repeat
)

// Shape says what the messages look like.
type Shape struct {
	Size         int  // of a payload, at least MinSize
	Doublings    int  // mixes sizes: one message in 2ⁿ is 2ⁿ times Size, for each n up to this
	Compressible bool // payloads are words, not random bytes
	Keys         int  // how many keys the messages go round
	Tags         int  // likewise; the first is "0"
	IDs          bool
	Headers      int
}

// Load is the messages of one test. It is safe for concurrent use.
type Load struct {
	shape   Shape
	bytes   []byte
	stopped atomic.Bool

	mu      sync.Mutex
	senders []*Sender
}

// New prepares a load. Two of one shape have the same messages.
func New(shape Shape) *Load {
	l := &Load{shape: shape, bytes: make([]byte, period+shape.Size<<shape.Doublings)}
	source := rand.NewChaCha8([32]byte{})
	_, _ = source.Read(l.bytes) // never fails
	if shape.Compressible {
		const word, words = 8, 256
		vocabulary := slices.Clone(l.bytes[:word*words])
		for i := 0; i < len(l.bytes); i += word {
			copy(l.bytes[i:], vocabulary[word*int(l.bytes[i]):][:word])
		}
	}
	return l
}

// Stop makes every sender end.
func (l *Load) Stop() { l.stopped.Store(true) }

// Sent counts the messages that were made. No sender may be running.
func (l *Load) Sent() (count int) {
	for _, s := range l.senders {
		count += s.sent
	}
	return count
}

// body is what follows a label.
func (l *Load) body(label uint64) []byte {
	size := l.shape.Size << min(bits.TrailingZeros64(label+1), l.shape.Doublings)
	return l.bytes[label%period*uint64(l.shape.Size)%period:][:size-labelSize]
}

// Sender makes a numbered run of messages, for one goroutine.
type Sender struct {
	load        *Load
	first       uint64 // label
	sent, limit int
	message     protocol.Message
}

// Sender adds a sender that ends after limit messages, or at Stop.
func (l *Load) Sender(limit int) *Sender {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := &Sender{load: l, first: uint64(len(l.senders)) << numberBits, limit: limit}
	for i := range l.shape.Headers {
		s.message.Headers = s.message.Headers.Append(fmt.Append(nil, "header-", i), fmt.Append(nil, "value-", i))
	}
	l.senders = append(l.senders, s)
	return s
}

// Next returns a message that is valid until the next call, or nil at the end.
func (s *Sender) Next() *protocol.Message {
	if s.sent == s.limit || s.load.stopped.Load() {
		return nil
	}
	m, shape, label := &s.message, &s.load.shape, s.first+uint64(s.sent)
	m.Payload = append(binary.LittleEndian.AppendUint64(m.Payload[:0], label), s.load.body(label)...)
	if shape.Keys > 0 {
		m.Key = AppendKey(m.Key[:0], label%uint64(shape.Keys))
	}
	if shape.Tags > 0 {
		m.Tag = strconv.AppendInt(m.Tag[:0], int64(s.sent%shape.Tags), 10)
	}
	if shape.IDs {
		m.ID = AppendKey(m.ID[:0], label)
	}
	s.sent++
	return m
}

// AppendKey appends the key that the first sender gives to its message with this number.
func AppendKey(to []byte, number uint64) []byte {
	const tenDigits = 1 << 36
	return strconv.AppendUint(to, tenDigits+number, 16)
}

// Number tells which of its sender's messages a payload is, from 0. The payload must have been checked.
func Number(payload []byte) int {
	return int(binary.LittleEndian.Uint64(payload) & (1<<numberBits - 1))
}

// Percentile sorts the times, and returns the one that p percent of them do not exceed.
func Percentile(times []time.Duration, p float64) time.Duration {
	if len(times) == 0 {
		return 0
	}
	slices.Sort(times)
	return times[max(int(math.Ceil(p*float64(len(times))/100)), 1)-1]
}
