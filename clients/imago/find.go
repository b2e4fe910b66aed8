package imago

import (
	"context"
	"strconv"
	"time"

	"github.com/imagomq/imago/protocol"
)

// Query says which messages to find: those with a Key, or those published with an ID.
type Query struct {
	Key, ID      string
	Since, Until time.Time // when they were stored; zero for no bound
	Max          int       // 0 for the broker's default
}

// Find returns exactly the messages that match, from all partitions, oldest first. The records are
// the caller's to keep.
func (c *Client) Find(ctx context.Context, topic string, q Query) ([]Record, error) {
	var reply *Reply
	var r *route
	err := c.retry(ctx, func() (err error) {
		if r, err = c.route(ctx, topic, false); err == nil {
			reply, err = c.Do(ctx, Request{Verb: protocol.Find, Args: []string{topic}, Options: q.options()})
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	found, err := newCursor(topic, r.ID, reply.Frames...)
	defer found.free()
	if err != nil {
		return nil, err
	}
	var records []Record
	for record := new(Record); found.left > 0; {
		if gap := found.next(record); gap != nil {
			return nil, gap
		}
		records = append(records, *record.Clone())
	}
	return records, nil
}

func (q Query) options() map[string]string {
	options := map[string]string{"format": "batch"}
	if q.Key != "" {
		options["key"] = q.Key
	}
	if q.ID != "" {
		options["id"] = q.ID
	}
	if !q.Since.IsZero() {
		options["since"] = FromTime(q.Since).String()
	}
	if !q.Until.IsZero() {
		options["until"] = FromTime(q.Until).String()
	}
	if q.Max != 0 {
		options["max"] = strconv.Itoa(q.Max)
	}
	return options
}
