package server

import (
	"cmp"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/imagomq/imago/protocol"
)

// Limits are the bounds that an operator may set. Zero stands for the default.
type Limits struct {
	// MaxPayload is the size of the largest message. The default is 8 MiB.
	MaxPayload int
	// MaxConnections is 65,536 by default, and never more than 11/16 of the limit on open files.
	MaxConnections int
	// RequestTimeout is how long a handshake may take, and a half-sent request may go without
	// progress. The default is 30 s.
	RequestTimeout time.Duration
}

func (l Limits) withDefaults() Limits {
	return Limits{
		MaxPayload:     min(cmp.Or(max(l.MaxPayload, 0), 8<<20), protocol.MaxPayload),
		MaxConnections: cmp.Or(max(l.MaxConnections, 0), 1<<16),
		RequestTimeout: cmp.Or(max(l.RequestTimeout, 0), 30*time.Second),
	}
}

// The bounds of one connection, in bytes. Past one of them, its requests wait.
const (
	readSize    = 1 << 20
	maxInput    = protocol.MaxReused - readSize // so that no payload over MaxReused lies in a reused buffer
	maxUnsent   = 1 << 20
	maxReserved = 16 << 20 // weight of the slots, and the replies behind them
	minWeight   = 256      // of a slot
	gatherSize  = 32 << 10 // replies are gathered up to this size; larger ones are not copied
)

// The bounds of the whole server, in bytes.
const (
	// While the connections together hold more than maxQueued in input, output and slots, each of
	// their bounds is tightBound, and clients that have read nothing for stallTime are cut off.
	maxQueued  = 128 << 20
	tightBound = 64 << 10
	stallTime  = 2 * time.Second

	// Payloads over smallPayload that are still arriving share maxArriving. One that is larger than
	// that arrives alone.
	maxArriving  = 256 << 20
	smallPayload = 16 << 10
)

// What counts as progress for a half-sent request.
const (
	typedSize     = 1 << 10 // up to this size any byte does, and an unfinished line needs none
	minProgress   = 4 << 10 // beyond it, this many bytes in each timeout,
	progressShare = 64      // and at least this fraction of the payload
	starvedHaste  = 10      // the timeout is divided by this for a payload that keeps others waiting
)

const (
	sweepInterval = 250 * time.Millisecond
	greetingDelay = 100 * time.Millisecond // how long a TLS port waits for a ClientHello
	quietTime     = 50 * time.Millisecond  // a client this silent has stopped sending
	lingerTime    = 2 * time.Second        // how long a client that has all its replies may go on sending
	refusalLinger = time.Second
	maxRefusals   = 32
	abortGrace    = 5 * time.Second
)

// descriptorShares divides the limit on open files. A quarter is left for the rest of the process.
type descriptorShares struct{ connections, writers int }

func shareDescriptors() (descriptorShares, error) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return descriptorShares{}, fmt.Errorf("read the limit on open files: %w", err)
	}
	sixteenth := int(min(limit.Cur, 1<<30)) / 16
	return descriptorShares{connections: 11 * sixteenth, writers: sixteenth}, nil
}
