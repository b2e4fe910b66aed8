package imago

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/imagomq/imago/protocol"
)

// Request is any request of the protocol. Values are quoted as they need.
type Request struct {
	Verb    *protocol.Verb
	Args    []string
	Options map[string]string
	Payload []byte // for a verb that takes one
	Broker  string // the address to send it to; by default, any broker's
}

// Reply is the whole answer to a request that succeeded.
type Reply struct {
	Rows   []json.RawMessage // the ROW lines
	Frames []*protocol.Frame // the other lines before the last, such as MSG and #
	OK     *protocol.Frame   // the last line, with its fields as options
}

// Do sends a request once and waits for its reply. A -ERR is returned as a [*protocol.Error].
func (c *Client) Do(ctx context.Context, r Request) (*Reply, error) {
	ask, addr, err := c.prepare(ctx, r)
	if err != nil {
		return nil, err
	}
	return c.call(ctx, addr, ask)
}

// Stream is Do for a reply too long to hold. It opens a connection of its own, and gives each frame
// before the last to each, in order. A frame is valid only during the call, and an error from each
// ends the request.
func (c *Client) Stream(ctx context.Context, r Request, each func(*protocol.Frame) error) (*Reply, error) {
	ask, addr, err := c.prepare(ctx, r)
	if err != nil {
		return nil, err
	}
	cn, err := c.dial(ctx, addr, nil)
	if err != nil {
		return nil, err
	}
	defer func() {
		cn.close()
		<-cn.done
	}()
	ask.each = func(f *protocol.Frame) error {
		err := each(f)
		if err != nil {
			cn.fail(err)
		} else if f.Verb.Body != protocol.LineBody {
			protocol.FreeBuffer(f.Payload)
		}
		return err
	}
	return cn.call(ctx, ask)
}

// Rows sends a request and decodes each ROW of its reply.
func Rows[T any](ctx context.Context, c *Client, r Request) ([]T, error) {
	return decodeRows[T](c.Do(ctx, r))
}

// prepare checks a request and chooses its broker.
func (c *Client) prepare(ctx context.Context, r Request) (request, string, error) {
	if r.Verb == nil {
		return request{}, "", errors.New("the request has no verb")
	}
	names := slices.Sorted(maps.Keys(r.Options))
	for _, name := range names {
		if name == "" || name[0] == ':' || strings.ContainsFunc(name, func(c rune) bool { return c <= ' ' || c == '"' || c == '=' }) {
			return request{}, "", ErrSyntax.Errorf("%s cannot be the name of an option", protocol.Excerpt(name))
		}
	}
	ask := request{verb: r.Verb, payload: r.Payload, operands: func(l protocol.Line) protocol.Line {
		for _, arg := range r.Args {
			l = l.Arg(arg)
		}
		for _, name := range names {
			l = l.Bytes(name, []byte(r.Options[name]))
		}
		return l
	}}
	if r.Broker != "" {
		return ask, r.Broker, nil
	}
	cn, err := askAny(ctx, c, c.connTo)
	if err != nil {
		return request{}, "", err
	}
	return ask, cn.addr, nil
}

func (r *Reply) created() bool {
	fields := r.OK.Operands()
	return fields.Flag("created")
}

func decodeRows[T any](reply *Reply, err error) ([]T, error) {
	if err != nil {
		return nil, err
	}
	rows := make([]T, len(reply.Rows))
	for i, row := range reply.Rows {
		if err := json.Unmarshal(row, &rows[i]); err != nil {
			return nil, fmt.Errorf("the broker's row %s: %w", protocol.Excerpt([]byte(row)), err)
		}
	}
	return rows, nil
}

func onlyRow[T any](reply *Reply, err error) (row T, _ error) {
	rows, err := decodeRows[T](reply, err)
	if err != nil {
		return row, err
	}
	if len(rows) != 1 {
		return row, fmt.Errorf("the broker sent %d rows where one was due", len(rows))
	}
	return rows[0], nil
}
