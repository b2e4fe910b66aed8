package imago

import (
	"context"
	"strconv"

	"github.com/imagomq/imago/protocol"
)

// Groups describes a topic's groups, or with "" those of every topic, without their cursors.
func (c *Client) Groups(ctx context.Context, topic string) ([]protocol.GroupReport, error) {
	r := Request{Verb: protocol.GroupList}
	if topic != "" {
		r.Args = []string{topic}
	}
	return Rows[protocol.GroupReport](ctx, c, r)
}

// Group describes a group, its members and its cursors.
func (c *Client) Group(ctx context.Context, topic, group string) (protocol.GroupReport, error) {
	return onlyRow[protocol.GroupReport](c.Do(ctx, Request{Verb: protocol.GroupInfo, Args: []string{topic, group}}))
}

// Seek says which of a group's cursors to move, and where.
type Seek struct {
	To        Position
	Partition *int   // nil for all
	Member    string // in a broadcast group, whose cursors; "" for everyone's
}

// SeekGroup moves a group's cursors, and takes back what its members hold there.
func (c *Client) SeekGroup(ctx context.Context, topic, group string, s Seek) error {
	r := Request{Verb: protocol.GroupSeek, Args: []string{topic, group, s.To.String()}, Options: map[string]string{}}
	if s.Partition != nil {
		r.Options["partition"] = strconv.Itoa(*s.Partition)
	}
	if s.Member != "" {
		r.Options["member"] = s.Member
	}
	_, err := c.Do(ctx, r)
	return err
}

// DeleteGroup deletes a group, but not its dead letters. A member that is still running makes it anew.
func (c *Client) DeleteGroup(ctx context.Context, topic, group string) error {
	_, err := c.Do(ctx, Request{Verb: protocol.GroupDelete, Args: []string{topic, group}})
	return err
}

// DeleteMember drops the cursors that a broadcast group keeps for a name that is out of use.
func (c *Client) DeleteMember(ctx context.Context, topic, group, member string) error {
	_, err := c.Do(ctx, Request{Verb: protocol.GroupDelete, Args: []string{topic, group}, Options: map[string]string{"member": member}})
	return err
}

// RedriveGroup gives a group its dead letters again, and returns how many it had not been given before.
func (c *Client) RedriveGroup(ctx context.Context, topic, group string) (uint64, error) {
	reply, err := c.Do(ctx, Request{Verb: protocol.GroupRedrive, Args: []string{topic, group}})
	if err != nil {
		return 0, err
	}
	fields := reply.OK.Operands()
	return fields.Uint("count"), fields.Err()
}
