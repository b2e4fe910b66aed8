package nats

import (
	"bytes"
	"fmt"
	"math"
	"time"

	"github.com/imagomq/imago/protocol"
)

const nextPrefix = apiPrefix + "CONSUMER.MSG.NEXT."

// The statuses of a pull. Clients act on their text.
const (
	idleHeartbeat   = "100 Idle Heartbeat"
	noMessages      = "404 No Messages"
	requestTimeout  = "408 Request Timeout"
	batchCompleted  = "409 Batch Completed"
	exceedsMaxBytes = "409 Message Size Exceeds MaxBytes"
	tooManyWaiting  = "409 Exceeded MaxWaiting"
	consumerDeleted = "409 Consumer Deleted"
	leaderChanged   = "409 Leadership Change"
)

// minHeartbeat keeps a pull from making a consumer spin.
const minHeartbeat = 10 * time.Millisecond

func statusHeader(status string) []byte { return []byte(headerVersion + " " + status + "\r\n\r\n") }

// pullRequest is the body of a request for a consumer's next messages.
type pullRequest struct {
	Batch     int           `json:"batch"`
	MaxBytes  int           `json:"max_bytes"`
	Expires   time.Duration `json:"expires"`
	Heartbeat time.Duration `json:"idle_heartbeat"`
	NoWait    bool          `json:"no_wait"`
}

// pull is a request that is being served. Its Batch and MaxBytes count down.
type pull struct {
	pullRequest
	reply            []byte
	sized, served    bool
	expiry, nextBeat time.Duration // on the consumer's clock
}

const never = time.Duration(math.MaxInt64)

// impatient reports whether the pull ends as soon as there is nothing for it.
func (p *pull) impatient() bool { return p.NoWait && (p.Expires == 0 || p.served) }

// unserved is a status with what the pull did not get, by which a client keeps its count.
func (p *pull) unserved(status string) []byte {
	return statusHeader(fmt.Sprintf("%s\r\nNats-Pending-Messages: %d\r\nNats-Pending-Bytes: %d", status, p.Batch, p.MaxBytes))
}

func (p *pull) restartHeartbeat(now time.Duration) {
	if p.nextBeat = never; p.Heartbeat > 0 {
		p.nextBeat = now + min(p.Heartbeat, never-now)
	}
}

// parsePull returns the status that refuses a request, if one does.
func parsePull(body []byte, config *consumerConfig) (p *pull, refusal string) {
	p = new(pull)
	if count, ok := parseNumber(bytes.TrimSpace(body)); ok {
		p.Batch = int(count)
	} else if err := decode(body, &p.pullRequest, nil); err != nil {
		return nil, "400 Bad Request - " + err.Error()
	}
	p.Batch, p.MaxBytes, p.Expires, p.sized = max(p.Batch, 1), max(p.MaxBytes, 0), max(p.Expires, 0), p.MaxBytes > 0
	switch {
	case p.Heartbeat > 0 && p.Heartbeat > p.Expires/2:
		return nil, "400 Bad Request - heartbeat value too large"
	case p.Heartbeat > 0 && p.Heartbeat < minHeartbeat:
		return nil, fmt.Sprintf("400 Bad Request - idle_heartbeat must be at least %s", minHeartbeat)
	case config.MaxBatch > 0 && p.Batch > config.MaxBatch:
		return nil, fmt.Sprintf("409 Exceeded MaxRequestBatch of %d", config.MaxBatch)
	case config.MaxExpires > 0 && p.Expires > config.MaxExpires:
		return nil, fmt.Sprintf("409 Exceeded MaxRequestExpires of %s", config.MaxExpires)
	case config.MaxBytes > 0 && p.MaxBytes > config.MaxBytes:
		return nil, fmt.Sprintf("409 Exceeded MaxRequestMaxBytes of %d", config.MaxBytes)
	}
	return p, ""
}

func (c *client) handleNext(wait *waitPermit, m *message) (done bool) {
	names := m.subject[len(nextPrefix):]
	name, _, _ := bytes.Cut(names, []byte("."))
	if st := c.server.streams().byName[string(name)]; st != nil && c.remote == nil && !c.server.reaches(st) {
		if wait == nil {
			return false
		}
		c.server.awaitMaster(wait.ctx, st)
	}
	to, done := c.reach(wait, names, m)
	if to != nil {
		c.submitPull(to, m.reply, m.payload)
	}
	return done
}

func (c *client) submitPull(from *consumer, reply, body []byte) {
	if c.acking.to != nil {
		c.acking.finish() // they make room for this pull
	}
	p, refusal := parsePull(body[:min(len(body), MaxConfig)], &from.record.Load().Config)
	if count := len(from.stream.topic.Definition().Shards); count > 1 {
		refusal = fmt.Sprintf("409 The topic %s now has %d partitions, and a stream has one", protocol.Excerpt(from.stream.topic.Name), count)
	}
	if refusal == "" {
		p.reply = bytes.Clone(reply)
		refusal = from.admit(p)
	}
	// A client that expects heartbeats would ask again at once; their absence tells it instead.
	if refusal != "" && (refusal != tooManyWaiting || p.Heartbeat == 0) {
		c.outbox.respond(reply, statusHeader(refusal), nil)
	}
}
