package nats

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/imagomq/imago/engine/access"
	"github.com/imagomq/imago/protocol"
)

// endpoint is one kind of request to the JetStream API. Its subject is the prefix, its own name, and
// then a stream's name, a consumer's, and a filter, as far as it needs them.
type endpoint struct {
	name     string
	response string // clients check the answer against the schema of this name
	right    protocol.Right
	onMaster bool // it needs the stream's messages or groups
	serve    func(context.Context, *request) (answer []byte, err error)
}

var endpoints = []endpoint{
	{"INFO", "account_info", protocol.RightAny, false, accountInfo},
	{"STREAM.NAMES", "stream_names", protocol.RightAny, false, streamNames},
	{"STREAM.LIST", "stream_list", protocol.RightAny, false, streamList},
	{"STREAM.CREATE", "stream_create", protocol.RightAdmin, false, streamCreate},
	{"STREAM.UPDATE", "stream_update", protocol.RightAdmin, false, streamUpdate},
	{"STREAM.DELETE", "stream_delete", protocol.RightAdmin, false, streamDelete},
	{"STREAM.INFO", "stream_info", protocol.RightAny, true, streamDescribe},
	{"STREAM.PURGE", "stream_purge", protocol.RightAdmin, true, streamPurge},
	{"STREAM.MSG.GET", "stream_msg_get", protocol.RightConsume, true, streamGet},
	{"CONSUMER.CREATE", "consumer_create", protocol.RightConsume, true, consumerCreate},
	{"CONSUMER.DURABLE.CREATE", "consumer_create", protocol.RightConsume, true, consumerCreate},
	{"CONSUMER.INFO", "consumer_info", protocol.RightConsume, true, consumerDescribe},
	{"CONSUMER.DELETE", "consumer_delete", protocol.RightConsume, true, consumerDelete},
	{"CONSUMER.NAMES", "consumer_names", protocol.RightConsume, true, consumerNames},
	{"CONSUMER.LIST", "consumer_list", protocol.RightConsume, true, consumerList},
}

// request is a request to the API, which may outlive its message.
type request struct {
	*endpoint
	server                     *Server
	user                       *access.User
	streamName, consumer, rest string
	stream                     *stream // if the endpoint is onMaster
	reply, body                []byte
}

func (c *client) handleJetStream(wait *waitPermit, m *message) (done bool) {
	switch {
	case hasPrefix(m.subject, ackPrefix):
		return c.handleAck(wait, m)
	case len(m.reply) == 0:
		return true
	case hasPrefix(m.subject, nextPrefix):
		return c.handleNext(wait, m)
	case wait == nil:
		return false
	}
	r, err := c.parseRequest(m)
	if err != nil {
		r.answer(nil, err)
		return true
	}
	// A broker's link carries many clients' messages, which must not wait for one request.
	if c.remote != nil {
		if !c.conn.Go(r.serveHere) {
			r.answer(nil, errUnavailable)
		}
		return true
	}
	// Earlier publishes and acks take effect first.
	if c.conn.Settle() != nil {
		return true
	}
	st := c.server.streams().byName[r.streamName]
	if r.onMaster && st != nil {
		c.server.awaitMaster(wait.ctx, st)
	}
	if !r.onMaster || st == nil || c.server.leads(st) {
		r.answer(r.call(wait.ctx))
	} else if !c.server.forward(&c.outbox, st, m) {
		r.answer(nil, errUnavailable)
	}
	return true
}

func (c *client) parseRequest(m *message) (*request, error) {
	r := &request{server: c.server, user: c.user(), reply: m.reply, body: m.payload}
	path := string(m.subject[len(apiPrefix):])
	i := slices.IndexFunc(endpoints, func(e endpoint) bool { return strings.HasPrefix(path+".", e.name+".") })
	if i < 0 {
		return r, errBadRequest.saying("the request %s is not supported by imago", protocol.Excerpt(m.subject))
	}
	r.endpoint = &endpoints[i]
	r.streamName, r.consumer, _ = strings.Cut(strings.TrimPrefix(path[len(r.name):], "."), ".")
	r.consumer, r.rest, _ = strings.Cut(r.consumer, ".")
	if len(r.body) > MaxConfig {
		return r, errBadRequest.saying("the request has %d bytes, and the limit is %d", len(r.body), MaxConfig)
	}
	return r, r.user.Check(r.right, topicName(r.streamName))
}

// serveHere answers another broker, which may have heard of the stream before this one.
func (r *request) serveHere(ctx context.Context) {
	await(ctx, func() bool { return r.server.streams().byName[r.streamName] != nil })
	r.answer(r.call(ctx))
}

func (r *request) call(ctx context.Context) ([]byte, error) {
	if r.onMaster {
		if r.stream = r.server.streams().byName[r.streamName]; r.stream == nil {
			return nil, errNoStream
		}
		if _, err := r.server.term(ctx, r.stream); err != nil {
			return nil, err
		}
	}
	return r.serve(ctx, r)
}

// answer sends a JSON object that has fields, or an error, with the name of its schema.
func (r *request) answer(object []byte, err error) {
	if err != nil {
		object = encode(map[string]*apiError{"error": asAPIError(err)})
	}
	if r.endpoint != nil {
		object = append([]byte(`{"type":"io.nats.jetstream.api.v1.`+r.response+`_response",`), object[1:]...)
	}
	out := outbox{router: &r.server.router}
	out.respond(r.reply, nil, object)
	out.flush()
}

var success = []byte(`{"success":true}`)

// listing is the request for a page of a list.
type listing struct {
	Offset  int    `json:"offset"`
	Subject string `json:"subject"`
}

// page answers with part of a list, which is in the field named.
func page[T any](field string, all []T, offset int, describe func(T) ([]byte, error)) ([]byte, error) {
	const size = 256
	offset = min(max(offset, 0), len(all))
	items := []json.RawMessage{}
	for _, item := range all[offset:min(offset+size, len(all))] {
		text, err := describe(item)
		if err != nil {
			return nil, err
		}
		items = append(items, text)
	}
	return encode(map[string]json.RawMessage{"total": encode(len(all)), "offset": encode(offset), "limit": encode(size), field: encode(items)}), nil
}
