package node

import (
	"bytes"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/imagomq/imago/protocol"
)

// Limits of the console's API.
const (
	maxWebQueries   = 8 // at once; further ones wait their turn
	webTurnTimeout  = 5 * time.Second
	webQueryTimeout = 20 * time.Second
	maxWebRowBytes  = 64 << 20
	messagesPerPage = 50
)

// query is a route that runs a verb. The pattern's wildcards are the verb's arguments, in order.
type query struct {
	pattern string
	verb    *protocol.Verb
	options []string // that the URL may set
}

// queries are all the verbs that HTTP can reach. None of them changes anything.
var queries = []query{
	{"/api/topics", protocol.TopicList, nil},
	{"/api/topics/{topic}", protocol.TopicInfo, nil},
	{"/api/topics/{topic}/messages/{partition}/{position}", protocol.Get, nil},
	{"/api/topics/{topic}/find", protocol.Find, []string{"key", "id", "since"}},
	{"/api/topics/{topic}/groups", protocol.GroupList, nil},
	{"/api/topics/{topic}/groups/{group}", protocol.GroupInfo, nil},
	{"/api/groups", protocol.GroupList, nil},
	{"/api/shards", protocol.ClusterStatus, nil},
}

var wildcard = regexp.MustCompile(`\{(\w+)\}`)

func (q query) request(v visit) ([]byte, error) {
	line := protocol.NewLine(nil, 0, q.verb)
	for _, name := range wildcard.FindAllStringSubmatch(q.pattern, -1) {
		line = line.Arg(v.PathValue(name[1]))
	}
	for name, values := range v.URL.Query() {
		if !slices.Contains(q.options, name) || len(values) > 1 {
			return nil, protocol.Syntax.Errorf("the parameter %s is unknown here, or given twice", protocol.Excerpt(name))
		}
		line = line.Text(name, values[0])
	}
	if slices.Contains(q.verb.Options, "max") {
		line = line.Uint("max", messagesPerPage)
	}
	return line.End(), nil
}

func (w *web) answer(q query) func(http.ResponseWriter, visit) {
	return func(out http.ResponseWriter, v visit) {
		reply := apiReply{Rows: []json.RawMessage{}, Messages: []shownMessage{}}
		request, err := q.request(v)
		if err == nil {
			err = w.converse(v, request, reply.read)
		}
		if err != nil {
			refuse(out, err)
			return
		}
		sendJSON(out, reply)
	}
}

// inTurn bounds the memory and time that all visitors together can take.
func (w *web) inTurn(serve func(http.ResponseWriter, visit)) func(http.ResponseWriter, visit) {
	return func(out http.ResponseWriter, v visit) {
		select {
		case w.turns <- struct{}{}:
			defer func() { <-w.turns }()
			serve(out, v)
		case <-time.After(webTurnTimeout):
			refuse(out, protocol.Unavailable.Errorf("the console is busy with %d other requests; try again", maxWebQueries))
		case <-v.Context().Done():
		}
	}
}

// apiReply is a verb's reply as JSON.
type apiReply struct {
	Rows     []json.RawMessage `json:"rows"`
	Messages []shownMessage    `json:"messages"`
	Next     uint64            `json:"next,omitempty"` // where a GET stopped
}

func (a *apiReply) read(replies *protocol.ReplyReader) error {
	var payload []byte
	replies.Allocate = func(size int) []byte {
		payload = slices.Grow(payload[:0], size)[:size]
		return payload
	}
	for rowBytes := 0; rowBytes <= maxWebRowBytes; {
		f, err := replies.Next()
		if err != nil {
			return err
		}
		switch f.Verb {
		case protocol.Row:
			a.Rows = append(a.Rows, bytes.Clone(f.Payload))
			rowBytes += len(f.Payload)
		case protocol.Msg:
			a.Messages = append(a.Messages, showMessage(f))
		case protocol.Err:
			return f.Err
		case protocol.OK:
			next, _ := f.Option("next")
			a.Next, _ = strconv.ParseUint(string(next), 10, 64)
			return nil
		}
	}
	return protocol.TooLarge.Errorf("the list is over %d MiB; use the imago command for it", maxWebRowBytes>>20)
}

// pulse is what the console polls to draw its charts. It concerns this broker alone.
type pulse struct {
	protocol.BrokerReport
	At       float64        `json:"at"` // seconds on a monotonic clock
	User     string         `json:"user"`
	Listen   string         `json:"listen"`
	Unready  string         `json:"unready,omitempty"`
	Cluster  bool           `json:"cluster"`
	Replicas map[int]uint64 `json:"replicas"` // see replicaLags
	Publish  []bucket       `json:"publish"`
	Fsync    []bucket       `json:"fsync"`
}

func (w *web) pulse(out http.ResponseWriter, v visit) {
	n := w.node
	p := pulse{
		BrokerReport: n.broker.Report(), At: time.Since(w.started).Seconds(), User: v.user.Name, Listen: n.ListenAddr(),
		Cluster: n.cluster != nil, Replicas: n.replicaLags(), Publish: buckets(w.latency.publish), Fsync: buckets(w.latency.fsync),
	}
	if err := n.ready(); err != nil {
		p.Unready = err.Error()
	}
	sendJSON(out, p)
}

func sendJSON[T apiReply | pulse](out http.ResponseWriter, value T) {
	out.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(out).Encode(value) // it fails only if the client has gone
}
