package nats

import (
	"bytes"
	"cmp"
	"encoding/json"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/engine/group"
	"github.com/imagomq/imago/protocol"
)

// consumerConfig is the part of JetStream's that imago supports.
type consumerConfig struct {
	Name           string            `json:"name"`
	Durable        string            `json:"durable_name,omitempty"`
	Description    string            `json:"description,omitempty"`
	DeliverPolicy  string            `json:"deliver_policy"`
	StartSeq       uint64            `json:"opt_start_seq,omitempty"`
	StartTime      time.Time         `json:"opt_start_time,omitzero"`
	AckPolicy      string            `json:"ack_policy"`
	AckWait        time.Duration     `json:"ack_wait,omitempty"`
	MaxDeliver     int               `json:"max_deliver"`
	FilterSubject  string            `json:"filter_subject,omitempty"`
	FilterSubjects []string          `json:"filter_subjects,omitempty"`
	ReplayPolicy   string            `json:"replay_policy"`
	MaxWaiting     int               `json:"max_waiting"`
	MaxAckPending  int               `json:"max_ack_pending,omitempty"`
	MaxBatch       int               `json:"max_batch,omitempty"`
	MaxExpires     time.Duration     `json:"max_expires,omitempty"`
	MaxBytes       int               `json:"max_bytes,omitempty"`
	Inactive       time.Duration     `json:"inactive_threshold,omitempty"`
	Replicas       int               `json:"num_replicas"`
	Metadata       map[string]string `json:"metadata,omitempty"`
}

// usualConsumerFields pass though imago lacks them. Clients' ordered consumers ask for memory
// storage, which comes back as false.
var usualConsumerFields = map[string]string{
	"pause_until": `"0001-01-01T00:00:00Z"`, "priority_policy": `"none"`, "mem_storage": "true",
}

const (
	ackExplicit, ackAll, ackNone = "explicit", "all", "none"

	fromSequence, fromTime = "by_start_sequence", "by_start_time"

	maxFilters = 32
)

func (c *consumerConfig) fillDefaults() {
	c.DeliverPolicy, c.AckPolicy, c.ReplayPolicy = cmp.Or(c.DeliverPolicy, "all"), cmp.Or(c.AckPolicy, ackNone), cmp.Or(c.ReplayPolicy, "instant")
	c.MaxDeliver, c.MaxWaiting = orUnlimited(c.MaxDeliver), cmp.Or(c.MaxWaiting, 512)
	if c.AckPolicy != ackNone {
		c.AckWait, c.MaxAckPending = cmp.Or(c.AckWait, 30*time.Second), cmp.Or(c.MaxAckPending, 1000)
	}
	if c.Durable == "" {
		c.Inactive = cmp.Or(c.Inactive, 5*time.Second)
	}
}

func (c *consumerConfig) check() error {
	refuse := errConsumerConfig.saying
	switch {
	case !slices.Contains([]string{"all", "last", "new", fromSequence, fromTime}, c.DeliverPolicy):
		return refuse("deliver_policy %s is not supported by imago", protocol.Excerpt(c.DeliverPolicy))
	case (c.DeliverPolicy == fromSequence) != (c.StartSeq > 0) || (c.DeliverPolicy == fromTime) == c.StartTime.IsZero():
		return refuse("opt_start_seq goes with the deliver_policy %s, and opt_start_time with %s", fromSequence, fromTime)
	case !slices.Contains([]string{ackExplicit, ackAll, ackNone}, c.AckPolicy):
		return refuse("ack_policy %s is not supported by imago", protocol.Excerpt(c.AckPolicy))
	case c.ReplayPolicy != "instant":
		return refuse("replay_policy %s is not supported by imago", protocol.Excerpt(c.ReplayPolicy))
	case c.AckWait != 0 && (c.AckWait < group.MinLease || c.AckWait > group.MaxLease):
		return refuse("ack_wait must be from %s to %s", group.MinLease, group.MaxLease)
	case c.MaxWaiting < 0 || c.MaxWaiting > MaxWaiting:
		return refuse("max_waiting must be from 1 to %d", MaxWaiting)
	case c.Inactive < 0 || c.MaxBatch < 0 || c.MaxExpires < 0 || c.MaxBytes < 0:
		return refuse("inactive_threshold, max_batch, max_expires and max_bytes cannot be negative")
	case c.FilterSubject != "" && len(c.FilterSubjects) > 0:
		return errBothFilters
	case len(c.FilterSubjects) > maxFilters:
		return refuse("the consumer has %d filter_subjects, and the limit is %d", len(c.FilterSubjects), maxFilters)
	}
	for _, subject := range c.filters() {
		if !isPattern(subject) {
			return refuse("the filter subject %s is invalid", protocol.Excerpt(subject))
		}
	}
	return protocol.CheckName("consumer", c.Name)
}

// checkUpdate refuses a change to what is fixed when a group is made.
func (c *consumerConfig) checkUpdate(next *consumerConfig) error {
	switch {
	case c.DeliverPolicy != next.DeliverPolicy || c.StartSeq != next.StartSeq || !c.StartTime.Equal(next.StartTime):
		return errConsumerConfig.saying("deliver policy can not be updated")
	case c.AckPolicy != next.AckPolicy:
		return errConsumerConfig.saying("ack policy can not be updated")
	case !slices.Equal(c.filters(), next.filters()):
		return errConsumerConfig.saying("a change of filter subjects is not supported by imago; create another consumer")
	}
	return nil
}

func (c *consumerConfig) equal(other *consumerConfig) bool {
	return bytes.Equal(encode(c), encode(other))
}

func (c *consumerConfig) filters() []string {
	if c.FilterSubject != "" {
		return []string{c.FilterSubject}
	}
	return c.FilterSubjects
}

// where writes the subject filters as a group's filter, so that they hold for all of its members.
func (c *consumerConfig) where(topic string) string {
	subject := "(h[" + strconv.Quote(string(subjectHeader)) + "] ?? " + strconv.Quote(topic) + ")"
	var tests []string
	for _, pattern := range c.filters() {
		stem, open := strings.CutSuffix(pattern, ".>")
		switch {
		case pattern == ">":
			return ""
		case !hasWildcard(pattern):
			tests = append(tests, subject+" == "+strconv.Quote(pattern))
		case open && !hasWildcard(stem):
			tests = append(tests, subject+" startsWith "+strconv.Quote(stem+"."))
		default:
			tests = append(tests, subject+" matches "+strconv.Quote(patternAsRegexp(pattern)))
		}
	}
	return strings.Join(tests, " or ")
}

func patternAsRegexp(pattern string) string {
	tokens := strings.Split(pattern, ".")
	for i, token := range tokens {
		tokens[i] = cmp.Or(map[string]string{"*": `[^.]+`, ">": `.+`}[token], regexp.QuoteMeta(token))
	}
	return "^" + strings.Join(tokens, `\.`) + "$"
}

// window is how many messages may await an ack.
func (c *consumerConfig) window() int {
	if c.MaxAckPending <= 0 {
		return group.MaxOutstanding
	}
	return min(c.MaxAckPending, group.MaxOutstanding)
}

// consumerRecord is what a group keeps of the consumer that it is.
type consumerRecord struct {
	Config  consumerConfig `json:"config"`
	Created time.Time      `json:"created"`
}

// recordOf returns nil for a group that is no consumer.
func recordOf(g *engine.Group) *consumerRecord {
	record := new(consumerRecord)
	if json.Unmarshal([]byte(g.Definition().Policy.Config), record) != nil {
		return nil
	}
	return record
}

// policy gives a group JetStream's rules: no order by key, no back-off and no dead letters.
func (r *consumerRecord) policy() group.Policy {
	attempts := math.MaxInt32 - 1
	if r.Config.MaxDeliver > 0 {
		attempts = min(attempts, r.Config.MaxDeliver)
	}
	return group.Policy{
		MaxAttempts: attempts, MaxOutstanding: r.Config.window(),
		Discard: true, NoBackoff: true, IgnoreKeys: true, Config: string(encode(r)),
	}
}
