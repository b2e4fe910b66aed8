package imago

import (
	"context"
	"strconv"
	"time"

	"github.com/imagomq/imago/protocol"
)

// TopicSetting is a setting of a topic, by its name and value in the protocol. Those left out are
// inherited from the broker's configuration, or stay as they are.
type TopicSetting struct{ Name, Value string }

// PartitionsPerShard sets the number of partitions on each shard. It can only grow.
func PartitionsPerShard(n int) TopicSetting { return TopicSetting{"partitions", strconv.Itoa(n)} }

// SegmentBytes sets the size of the files by which messages expire.
func SegmentBytes(n int64) TopicSetting { return TopicSetting{"segment", strconv.FormatInt(n, 10)} }

// RetentionAge sets how long messages are kept; 0 is for ever.
func RetentionAge(d time.Duration) TopicSetting {
	return TopicSetting{"retention.age", protocol.FormatDuration(d)}
}

// RetentionBytes sets how much each partition keeps; 0 is no limit.
func RetentionBytes(n int64) TopicSetting {
	return TopicSetting{"retention.bytes", strconv.FormatInt(n, 10)}
}

// DedupeWindow sets how long a message's id is remembered.
func DedupeWindow(d time.Duration) TopicSetting {
	return TopicSetting{"dedupe_window", protocol.FormatDuration(d)}
}

// MaxAttempts sets how often a group tries a message before it is dead-lettered.
func MaxAttempts(n int) TopicSetting { return TopicSetting{"max_attempts", strconv.Itoa(n)} }

func topicRequest(verb *protocol.Verb, topic string, settings ...TopicSetting) Request {
	options := make(map[string]string, len(settings))
	for _, setting := range settings {
		options[setting.Name] = setting.Value
	}
	return Request{Verb: verb, Args: []string{topic}, Options: options}
}

// CreateTopic makes a topic and reports whether it is new. One that exists with other settings is
// ErrConflict.
func (c *Client) CreateTopic(ctx context.Context, topic string, settings ...TopicSetting) (created bool, err error) {
	reply, err := c.changeTopic(ctx, protocol.TopicCreate, topic, settings...)
	return err == nil && reply.created(), err
}

// UpdateTopic changes a topic's settings.
func (c *Client) UpdateTopic(ctx context.Context, topic string, settings ...TopicSetting) error {
	_, err := c.changeTopic(ctx, protocol.TopicUpdate, topic, settings...)
	return err
}

// RespreadTopic spreads keys over all of a topic's partitions from now on, so a key may move.
func (c *Client) RespreadTopic(ctx context.Context, topic string) error {
	_, err := c.changeTopic(ctx, protocol.TopicRespread, topic)
	return err
}

// DeleteTopic deletes a topic with its messages and groups.
func (c *Client) DeleteTopic(ctx context.Context, topic string) error {
	_, err := c.changeTopic(ctx, protocol.TopicDelete, topic)
	return err
}

func (c *Client) changeTopic(ctx context.Context, verb *protocol.Verb, topic string, settings ...TopicSetting) (*Reply, error) {
	defer c.routeChanges.Add(1)
	return c.Do(ctx, topicRequest(verb, topic, settings...))
}

// Topics describes every topic, without its partitions.
func (c *Client) Topics(ctx context.Context) ([]protocol.TopicReport, error) {
	return Rows[protocol.TopicReport](ctx, c, Request{Verb: protocol.TopicList})
}

// Topic describes a topic and its partitions.
func (c *Client) Topic(ctx context.Context, topic string) (protocol.TopicReport, error) {
	return onlyRow[protocol.TopicReport](c.Do(ctx, topicRequest(protocol.TopicInfo, topic)))
}

// Stats describes the broker that the client last heard from.
func (c *Client) Stats(ctx context.Context) (protocol.BrokerReport, error) {
	return onlyRow[protocol.BrokerReport](c.Do(ctx, Request{Verb: protocol.Stats}))
}
