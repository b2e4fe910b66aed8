package nats

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/imagomq/imago/protocol"
)

// streamConfig is the part of JetStream's that imago supports.
type streamConfig struct {
	Name         string            `json:"name"`
	Description  string            `json:"description"`
	Subjects     []string          `json:"subjects"`
	Retention    string            `json:"retention"`
	Storage      string            `json:"storage"`
	Discard      string            `json:"discard"`
	MaxConsumers int               `json:"max_consumers"`
	MaxMsgs      int64             `json:"max_msgs"`
	MaxMsgsPer   int64             `json:"max_msgs_per_subject"`
	MaxBytes     int64             `json:"max_bytes"`
	MaxAge       time.Duration     `json:"max_age"`
	MaxMsgSize   int               `json:"max_msg_size"`
	Replicas     int               `json:"num_replicas"`
	Duplicates   time.Duration     `json:"duplicate_window"`
	DenyDelete   bool              `json:"deny_delete"`
	DenyPurge    bool              `json:"deny_purge"`
	Metadata     map[string]string `json:"metadata"`
}

// usualStreamFields pass though imago lacks them. The permissions, which stock tools give
// unasked, come back as false, and what they would permit is refused when it is tried.
var usualStreamFields = map[string]string{
	"compression": `"none"`, "persist_mode": `"default"`,
	"allow_direct": "true", "allow_batched": "true", "allow_atomic": "true",
}

const (
	discardNew = "new"
	unlimited  = -1

	maxStreamSubjects = 256
	defaultDuplicates = 2 * time.Minute
)

func orUnlimited[T int | int64](limit T) T {
	if limit <= 0 {
		return unlimited
	}
	return limit
}

func (c *streamConfig) fillDefaults() {
	if len(c.Subjects) == 0 {
		c.Subjects = []string{topicName(c.Name)}
	}
	c.Retention, c.Storage, c.Discard = cmp.Or(c.Retention, "limits"), cmp.Or(c.Storage, "file"), cmp.Or(c.Discard, "old")
	c.MaxConsumers, c.MaxMsgSize = orUnlimited(c.MaxConsumers), orUnlimited(c.MaxMsgSize)
	c.MaxMsgs, c.MaxMsgsPer, c.MaxBytes = orUnlimited(c.MaxMsgs), orUnlimited(c.MaxMsgsPer), orUnlimited(c.MaxBytes)
	c.Replicas = max(c.Replicas, 1)
	c.Duplicates = cmp.Or(c.Duplicates, min(defaultDuplicates, cmp.Or(c.MaxAge, defaultDuplicates)))
	if len(c.Metadata) == 0 {
		c.Metadata = nil
	}
}

func parseStreamConfig(name string, text []byte) (c streamConfig, err error) {
	err = decode(text, &c, usualStreamFields)
	c.Name = cmp.Or(c.Name, name)
	c.fillDefaults()
	switch {
	case strings.HasPrefix(c.Subjects[0], "$KV."):
		return c, errStreamConfig.saying("key-value stores are not supported by imago")
	case strings.HasPrefix(c.Subjects[0], "$O."):
		return c, errStreamConfig.saying("object stores are not supported by imago")
	case err != nil:
		return c, err
	case c.Name != name:
		return c, errStreamName
	case c.Retention != "limits":
		return c, errStreamConfig.saying("retention %s is not supported by imago; use limits", protocol.Excerpt(c.Retention))
	case c.Storage != "file":
		return c, errStreamConfig.saying("storage %s is not supported by imago; use file", protocol.Excerpt(c.Storage))
	case c.Discard != "old" && c.Discard != discardNew:
		return c, errStreamConfig.saying("discard must be old or new, not %s", protocol.Excerpt(c.Discard))
	case c.MaxMsgs != unlimited:
		return c, errStreamConfig.saying("max_msgs is not supported by imago; use max_bytes or max_age")
	case c.MaxMsgsPer != unlimited:
		return c, errStreamConfig.saying("max_msgs_per_subject is not supported by imago")
	}
	return c, checkStreamSubjects(c.Subjects)
}

func checkStreamSubjects(subjects []string) error {
	if len(subjects) > maxStreamSubjects {
		return errStreamConfig.saying("the stream has %d subjects, and the limit is %d", len(subjects), maxStreamSubjects)
	}
	for i, subject := range subjects {
		switch {
		case !isPattern(subject):
			return errStreamConfig.saying("the subject %s is invalid", protocol.Excerpt(subject))
		case overlap(subject, apiPrefix+">") || overlap(subject, ackPrefix+">") || strings.HasPrefix(subject, inboxPrefix):
			return errStreamConfig.saying("the subject %s overlaps with the JetStream API or with inboxes", protocol.Excerpt(subject))
		case overlapsAny(subject, subjects[:i]):
			return errStreamConfig.saying("the subject %s overlaps with another of the stream's", protocol.Excerpt(subject))
		}
	}
	return nil
}

func overlapsAny(pattern string, others []string) bool {
	return slices.ContainsFunc(others, func(other string) bool { return overlap(pattern, other) })
}

// applyTo writes the configuration into a topic's definition.
func (c *streamConfig) applyTo(definition *protocol.Topic) {
	settings := &definition.Settings
	settings.Partitions, definition.Single = 1, true
	settings.Retention.Age, settings.Retention.Bytes = protocol.Duration(c.MaxAge), 0
	if c.Discard != discardNew {
		settings.Retention.Bytes = max(c.MaxBytes, 0)
	}
	settings.DedupeWindow = protocol.Duration(c.Duplicates)
	setLabel(definition, streamLabel, encode(c))
}
