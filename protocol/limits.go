package protocol

import "time"

// Limits of the protocol. Sizes are in bytes.
const (
	MaxLine       = 64 << 10 // a request line, with its :text
	MaxName       = 200
	MaxKey        = 1024
	MaxTag        = 255
	MaxID         = 255
	MaxHeaders    = 64       // on one message
	MaxHeaderSize = 16 << 10 // all of a message's header names and values together
	MaxBatchCount = 1 << 15  // messages in a batch
	MaxPayload    = 1 << 30  // the highest that a broker's max_message can be set
	MaxPartitions = 1 << 16  // of one topic
	MaxDelay      = 366 * 24 * time.Hour
	MaxWait       = time.Hour

	// MaxInFlight is how many batches a producer may have unanswered on one partition. The broker
	// remembers as many, so it can answer any retry with the position of the first copy.
	MaxInFlight = 16

	// MaxTagged is how many tagged requests a connection may have running.
	MaxTagged = 4096

	// MaxReused is the size of the largest buffer that a Parser or Builder uses twice. A payload
	// or batch that is larger may be kept without copying.
	MaxReused = 2 << 20
)

// MaxBatch is the size of the largest batch, compressed or not, for a broker whose largest payload
// is maxPayload.
func MaxBatch(maxPayload int) int {
	const roomForFields = 64 << 10
	return max(maxPayload, 1<<20) + roomForFields
}
