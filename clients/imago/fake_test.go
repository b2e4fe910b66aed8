package imago_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/protocol"
)

// fakeCluster is a set of brokers that share one topic, "t", and fail as a test tells them to. It
// runs on pipes, so that its tests can use synctest's clock.
type fakeCluster struct {
	t *testing.T

	mu       sync.Mutex
	route    protocol.Route
	logs     map[int][]protocol.Batch
	first    uint64 // offsets below it have expired
	down     map[string]bool
	conns    map[net.Conn]string
	requests map[string]int // by broker and verb, as in "a GET"
	// fault, if set, is asked about each BPUB and GET.
	fault func(broker string, request *protocol.Frame) fault
}

type fault struct {
	refuse  *protocol.Error
	cut     bool            // handle the request, and then close the connection in place of a reply
	hold    <-chan struct{} // first wait for this
	slow    time.Duration   // first wait this long
	flipBit bool            // damage the last batch read
	replica string          // advise this replica
	behind  bool            // read as a broker that does not yet know what is committed
}

// newFakeCluster has a partition for each shard given. The master of shard a is the broker a:1.
func newFakeCluster(t *testing.T, shards ...string) *fakeCluster {
	c := &fakeCluster{
		t: t, logs: map[int][]protocol.Batch{}, down: map[string]bool{},
		conns: map[net.Conn]string{}, requests: map[string]int{},
	}
	c.route.Topic = protocol.Topic{Name: "t", ID: 1, Shards: shards, KeyVersion: 1}
	c.route.Brokers = map[string]protocol.ShardRoute{}
	for partition, shard := range shards {
		c.route.Keyed = append(c.route.Keyed, partition)
		c.route.Brokers[shard] = protocol.ShardRoute{Master: shard + ":1"}
	}
	return c
}

func (c *fakeCluster) client(options ...imago.Option) *imago.Client {
	client, err := imago.Dial(c.t.Context(), "seed:1", append(options, imago.WithDialer(c.dial))...)
	must(c.t, err)
	c.t.Cleanup(client.Close)
	return client
}

func (c *fakeCluster) producer(config imago.ProducerConfig) *imago.Producer {
	p, err := c.client().NewProducer(c.t.Context(), "t", config)
	must(c.t, err)
	return p
}

func (c *fakeCluster) change(edit func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	edit()
}

func (c *fakeCluster) onRequest(f func(broker string, request *protocol.Frame) fault) {
	c.change(func() { c.fault = f })
}

func (c *fakeCluster) kill(broker string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.down[broker] = true
	for conn, addr := range c.conns {
		if addr == broker {
			conn.Close()
		}
	}
}

// announce pushes an INFO on every connection.
func (c *fakeCluster) announce() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for conn := range c.conns {
		_, _ = conn.Write(greeting)
	}
}

var greeting = protocol.AppendJSON(nil, 0, protocol.Greeting, protocol.Info{ImagoVersion: "fake", MaxPayload: 1 << 20})

func (c *fakeCluster) count(brokerAndVerb string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.requests[brokerAndVerb]
}

// payloads lists what a partition holds.
func (c *fakeCluster) payloads(partition int) (all []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, batch := range c.logs[partition] {
		records, err := batch.Records(new([]byte))
		must(c.t, err)
		for m := new(protocol.Message); records.Next(m); {
			all = append(all, string(m.Payload))
		}
	}
	return all
}

func (c *fakeCluster) dial(_ context.Context, _, addr string) (net.Conn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.down[addr] {
		return nil, errors.New("connection refused")
	}
	near, far := net.Pipe()
	c.conns[far] = addr
	go c.serve(addr, far)
	return near, nil
}

// serve reads ahead of its answers, as a socket's buffer would.
func (c *fakeCluster) serve(broker string, conn net.Conn) {
	defer conn.Close()
	requests, closed := make(chan *protocol.Frame, 1024), make(chan struct{})
	go func() {
		defer close(closed)
		defer close(requests)
		parser, buf := protocol.Parser{Grammar: protocol.Requests, MaxPayload: 1 << 20}, make([]byte, 64<<10)
		for {
			n, err := conn.Read(buf)
			if err != nil {
				return
			}
			for f, rest := parser.Next(buf[:n]); f != nil; f, rest = parser.Next(rest) {
				requests <- f.Clone()
			}
		}
	}()
	_, _ = conn.Write(greeting)
	for request := range requests {
		var f fault
		c.change(func() {
			c.requests[broker+" "+request.Verb.Name]++
			if _, create := request.Option("create"); create {
				c.requests["create"]++
			}
			if c.fault != nil && (request.Verb == protocol.BatchPub || request.Verb == protocol.Get) {
				f = c.fault(broker, request)
			}
		})
		if f.hold != nil {
			select {
			case <-f.hold:
			case <-closed:
				return
			}
		}
		select {
		case <-time.After(f.slow):
		case <-closed:
			return
		}
		reply := c.answer(broker, request, f)
		if f.cut {
			return
		}
		_, _ = conn.Write(reply)
	}
}

func (c *fakeCluster) answer(broker string, request *protocol.Frame, f fault) (reply []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	refusal, operands := f.refuse, request.Operands()
	switch {
	case refusal != nil:
	case request.Verb == protocol.TopicRoute:
		return protocol.NewLine(protocol.AppendJSON(nil, request.Tag, protocol.Row, c.route), request.Tag, protocol.OK).End()
	case request.Verb == protocol.BatchPub:
		reply, refusal = c.store(broker, operands.Partition(1), request.Payload)
	case request.Verb == protocol.Get:
		reply, refusal = c.read(request, f)
	default:
		return protocol.NewLine(nil, request.Tag, protocol.Pong).End()
	}
	if refusal != nil {
		return protocol.AppendError(nil, request.Tag, refusal)
	}
	return reply
}

func (c *fakeCluster) store(broker string, partition int, data []byte) ([]byte, *protocol.Error) {
	batch, err := protocol.ValidateBatch(data, 1<<20, new([]byte))
	if err != nil {
		return nil, protocol.AsError(err, protocol.Corrupt)
	}
	if c.route.Brokers[c.route.Shards[partition]].Master != broker {
		return nil, protocol.NotMaster.Errorf("ask another")
	}
	receipt := func(b protocol.Batch) []byte {
		return protocol.NewLine(nil, 0, protocol.OK).Receipt(&protocol.Receipt{Partition: partition, Offset: b.Offset()}).End()
	}
	origin, last := batch.Origin(), uint64(0)
	for _, stored := range c.logs[partition] {
		if o := stored.Origin(); o.Producer == origin.Producer {
			if last = o.Sequence; last >= origin.Sequence {
				return receipt(stored), nil
			}
		}
	}
	switch {
	case origin.Chained && last != origin.Sequence-1:
		return nil, protocol.Sequence.Errorf("a batch is missing")
	case origin.KeyVersion != 0 && origin.KeyVersion != c.route.KeyVersion:
		return nil, protocol.StaleKeys.Errorf("the keys have moved")
	}
	batch.Stamp(c.end(partition), time.Now().UnixMilli(), 1)
	c.logs[partition] = append(c.logs[partition], batch)
	return receipt(batch), nil
}

func (c *fakeCluster) end(partition int) uint64 {
	if log := c.logs[partition]; len(log) > 0 {
		return log[len(log)-1].Next()
	}
	return 0
}

// read sends two batches at most, and never waits.
func (c *fakeCluster) read(request *protocol.Frame, f fault) ([]byte, *protocol.Error) {
	operands := request.Operands()
	partition := operands.Partition(1)
	next, err := strconv.ParseUint(string(request.Args[2]), 10, 64)
	if err != nil {
		next = c.first
	}
	if string(request.Args[2]) == "last" {
		next = c.end(partition)
	}
	if f.behind {
		return protocol.NewLine(nil, request.Tag, protocol.OK).Uint("next", 0).Uint("end", 0).Text("topic", c.route.ID.String()).End(), nil
	}
	if next < c.first || next > c.end(partition) {
		return nil, &protocol.Error{Code: protocol.OutOfRange, First: c.first, Next: c.end(partition), Text: "no such offset"}
	}
	var reply, data []byte
	log := slices.DeleteFunc(slices.Clone(c.logs[partition]), func(b protocol.Batch) bool { return b.Offset() < next })
	for _, batch := range log[:min(2, len(log))] {
		data, next = append(data, batch...), batch.Next()
	}
	if len(data) > 0 {
		if f.flipBit {
			data[len(data)-1] ^= 1
		}
		reply = protocol.NewLine(nil, request.Tag, protocol.Batches).Arg("t").Number(uint64(partition)).Payload(data)
	}
	return protocol.NewLine(reply, request.Tag, protocol.OK).Uint("next", next).Uint("end", c.end(partition)).
		Text("topic", c.route.ID.String()).Text("replica", f.replica).End(), nil
}

// always is a fault for every request to one broker.
func always(target string, f fault) func(string, *protocol.Frame) fault {
	return func(broker string, _ *protocol.Frame) fault {
		if broker == target {
			return f
		}
		return fault{}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, kinds ...error) {
	t.Helper()
	for _, kind := range kinds {
		if !errors.Is(err, kind) {
			t.Fatalf("got the error %v, want %v", err, kind)
		}
	}
}

func wantEqual[T comparable](t *testing.T, got, want []T) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("item %d is %.40v, want %.40v", i, any(got[i]), any(want[i]))
		}
	}
	if len(got) != len(want) {
		t.Fatalf("got %d items, want %d", len(got), len(want))
	}
}

// numbered returns n distinct payloads of at least size bytes.
func numbered(n, size int) []string {
	payloads := make([]string, n)
	for i := range payloads {
		payloads[i] = strconv.Itoa(i) + string(bytes.Repeat([]byte{' '}, size))
	}
	return payloads
}

func text(payload string) imago.Message { return imago.Message{Payload: []byte(payload)} }

func keyed(key, payload string) imago.Message {
	return imago.Message{Key: []byte(key), Payload: []byte(payload)}
}

func sendAll(t *testing.T, p *imago.Producer, payloads []string) {
	t.Helper()
	for _, payload := range payloads {
		must(t, p.Send(t.Context(), text(payload), nil))
	}
}
