package imago_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/protocol"
)

func dial(t testing.TB, addr string, options ...imago.Option) *imago.Client {
	t.Helper()
	client, err := imago.Dial(t.Context(), addr, options...)
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

// open starts a broker with the topic "t", and returns a client and a producer.
func open(t testing.TB, partitions int, config imago.ProducerConfig) (*imago.Client, *imago.Producer) {
	t.Helper()
	client := dial(t, imagotest.Start(t).Addr)
	_, err := client.CreateTopic(t.Context(), "t", imago.PartitionsPerShard(partitions))
	must(t, err)
	p, err := client.NewProducer(t.Context(), "t", config)
	must(t, err)
	return client, p
}

func publish(t *testing.T, p *imago.Producer, m imago.Message) imago.Receipt {
	t.Helper()
	receipt, err := p.Publish(t.Context(), m)
	must(t, err)
	return receipt
}

// next is Reader.Next, with an end to its patience.
func next(t *testing.T, reader *imago.Reader) (*imago.Record, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	return reader.Next(ctx)
}

func payloadsOf(records []*imago.Record) (payloads []string) {
	for _, record := range records {
		payloads = append(payloads, string(record.Payload))
	}
	return payloads
}

func TestMessagesComeBackAsTheyWereSent(t *testing.T) {
	for _, codec := range []protocol.Codec{protocol.Uncompressed, imago.S2, imago.Zstd} {
		client, p := open(t, 1, imago.ProducerConfig{Compression: codec, BufferBytes: 1 << 20})
		sent := []imago.Message{{}, text("a\r\n\x00\xff"), text(strings.Repeat("large", 600<<10))}
		for i := range 2000 {
			n := []byte(strconv.Itoa(i))
			sent = append(sent, imago.Message{Payload: n, Key: n, Tag: n, ID: n, Headers: imago.Headers(nil).Append([]byte("n"), n)})
		}
		describe := func(offset uint64, m imago.Message) string {
			return fmt.Sprintf("%d %s|%s|%s|%s|%s", offset, m.Key, m.Tag, m.ID, m.Headers, m.Payload)
		}
		var got, want []string
		for i, m := range sent {
			want = append(want, describe(uint64(i), m))
		}
		taken, err := p.SendAll(t.Context(), append(sent, imago.Message{Tag: make([]byte, protocol.MaxTag+1)}))
		wantError(t, err, imago.ErrTooLarge)
		wantEqual(t, []int{taken}, []int{len(sent)})
		must(t, p.Close(t.Context()))
		for _, record := range drain(t, client, "t", 0, imago.ReaderConfig{FetchBytes: 4096}) {
			got = append(got, describe(record.Offset, record.Message))
		}
		wantEqual(t, got, want)
	}
}

// flakyConn breaks once it has written its allowance.
type flakyConn struct {
	net.Conn
	allowance int
}

func (c *flakyConn) Write(p []byte) (int, error) {
	if c.allowance -= len(p); c.allowance >= 0 {
		return c.Conn.Write(p)
	}
	n, _ := c.Conn.Write(p[:max(0, len(p)+c.allowance)])
	c.Close()
	return n, net.ErrClosed
}

func TestSoakCutConnectionsAndRestartsStoreEachMessageOnce(t *testing.T) {
	count := 40_000
	if os.Getenv("IMAGO_SOAK") == "1" {
		count = 1_000_000
	}
	broker := imagotest.Start(t)
	var dials atomic.Uint64
	client := dial(t, broker.Addr, imago.WithDialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return &flakyConn{conn, rand.New(rand.NewPCG(dials.Add(1), 0)).IntN(1 << 20)}, err
	}))
	p, err := client.NewProducer(t.Context(), "t", imago.ProducerConfig{BufferBytes: 1 << 20})
	must(t, err)
	payloads := numbered(count, 100)
	for part := range slices.Chunk(payloads, count/4) {
		sendAll(t, p, part)
		broker.Restart()
	}
	must(t, p.Close(t.Context()))
	wantEqual(t, payloadsOf(drain(t, client, "t", 0, imago.ReaderConfig{})), payloads)
}

func TestPlacement(t *testing.T) {
	// used publishes eight messages, and counts those in each of four partitions.
	used := func(config imago.ProducerConfig, m imago.Message) []int {
		_, p := open(t, 4, config)
		counts := make([]int, 4)
		for range 8 {
			counts[publish(t, p, m).Partition]++
		}
		return counts
	}
	leave := func(imago.Message, int) int { return imago.AnyPartition }
	wantEqual(t, used(imago.ProducerConfig{}, text("x")), []int{2, 2, 2, 2})
	wantEqual(t, used(imago.ProducerConfig{Partitioner: leave}, keyed(keyFor(1, 4), "x")), []int{0, 8, 0, 0})
	wantEqual(t, used(imago.ProducerConfig{Partitioner: imago.ToPartition(3)}, keyed(keyFor(1, 4), "x")), []int{0, 0, 0, 8})
	wantEqual(t, slices.Sorted(slices.Values(used(imago.ProducerConfig{OnePartition: true}, text("x")))), []int{0, 0, 0, 8})
}

func TestARespreadMovesKeysUnderARunningProducer(t *testing.T) {
	client, p := open(t, 1, imago.ProducerConfig{})
	m := keyed(keyFor(2, 4), "x")
	must(t, client.UpdateTopic(t.Context(), "t", imago.PartitionsPerShard(4)))
	before := publish(t, p, m)
	must(t, client.RespreadTopic(t.Context(), "t"))
	wantEqual(t, []imago.Receipt{before, publish(t, p, m)}, []imago.Receipt{{}, {Partition: 2}})
}

func TestARepeatedIDGetsTheFirstCopysPlace(t *testing.T) {
	client, p := open(t, 1, imago.ProducerConfig{})
	var receipts []imago.Receipt
	for _, id := range []string{"a", "b", "a", "c", "b"} {
		must(t, p.Send(t.Context(), imago.Message{ID: []byte(id)}, func(r imago.Receipt, _ error) { receipts = append(receipts, r) }))
	}
	must(t, p.Flush(t.Context()))
	wantEqual(t, receipts, []imago.Receipt{{}, {Offset: 1}, {Duplicate: true}, {Offset: 2}, {Offset: 1, Duplicate: true}})
	found, err := client.Find(t.Context(), "t", imago.Query{ID: "c", Since: time.Now().Add(-time.Hour), Until: time.Now().Add(time.Hour), Max: 5})
	if must(t, err); len(found) != 1 || found[0].Offset != 2 || found[0].ID() != "c" {
		t.Errorf("found %+v", found)
	}
}

func TestADelayedMessageHoldsUpNothingAndIsNeverEarly(t *testing.T) {
	client, p := open(t, 1, imago.ProducerConfig{})
	publish(t, p, text("old"))
	reader, err := client.NewReader(t.Context(), "t", 0, imago.ReaderConfig{From: imago.FromLast()})
	must(t, err)
	must(t, p.Send(t.Context(), imago.Message{Payload: []byte("tomorrow"), Due: imago.At(time.Now().Add(24 * time.Hour))}, nil))
	publish(t, p, text("now"))
	due := publish(t, p, imago.Message{Payload: []byte("soon"), Due: imago.After(30 * time.Millisecond)}).Due
	var last *imago.Record
	for _, want := range []string{"now", "soon"} {
		last, err = next(t, reader)
		must(t, err)
		wantEqual(t, []string{string(last.Payload)}, []string{want})
	}
	if due.IsZero() || last.Time().Before(due) {
		t.Errorf("due at %v, and delivered at %v", due, last.Time())
	}
	reader.Close()
	_, err = next(t, reader)
	wantError(t, err, imago.ErrClosed)
}

func TestIDsAreDistinctAndTheSameUnderAnyFilterOrStart(t *testing.T) {
	client, p := open(t, 1, imago.ProducerConfig{})
	for i := range 100 {
		must(t, p.Send(t.Context(), imago.Message{Headers: imago.Headers(nil).Append([]byte("n"), []byte(strconv.Itoa(i%10)))}, nil))
	}
	must(t, p.Flush(t.Context()))
	for range 2 {
		_, err := client.Do(t.Context(), imago.Request{Verb: protocol.Pub, Args: []string{"t"}})
		must(t, err)
	}
	offsets := map[string]uint64{}
	for _, record := range drain(t, client, "t", 0, imago.ReaderConfig{}) {
		offsets[record.ID()] = record.Offset
	}
	var got []uint64
	for _, record := range drain(t, client, "t", 0, imago.ReaderConfig{From: imago.FromOffset(75), Filter: imago.Filter{Where: "h.n == '7'"}}) {
		got = append(got, offsets[record.ID()])
	}
	wantEqual(t, append(got, uint64(len(offsets))), []uint64{77, 87, 97, 102})
}

func TestProducerAndReaderFollowARecreatedTopic(t *testing.T) {
	client := dial(t, imagotest.Start(t).Addr)
	created := make(chan string, 2)
	p, err := client.NewProducer(t.Context(), "t", imago.ProducerConfig{OnCreate: func(topic string) { created <- topic }})
	must(t, err)
	publish(t, p, text("old"))
	reader, err := client.NewReader(t.Context(), "t", 0, imago.ReaderConfig{From: imago.FromLast()})
	must(t, err)
	must(t, client.DeleteTopic(t.Context(), "t"))
	_, err = client.Topic(t.Context(), "t")
	wantError(t, err, imago.ErrNoTopic)

	publish(t, p, keyed("k", "new"))
	wantEqual(t, []string{<-created, <-created}, []string{"t", "t"})
	_, err = next(t, reader)
	wantError(t, err, imago.ErrRecreated)
	record, err := next(t, reader)
	must(t, err)
	wantEqual(t, []string{string(record.Payload)}, []string{"new"})
}

func TestMistakesAreRefusedByNameAndHarmNothing(t *testing.T) {
	client, p := open(t, 1, imago.ProducerConfig{})
	ctx := t.Context()
	read := func(topic string, partition int, config imago.ReaderConfig) error {
		_, err := client.NewReader(ctx, topic, partition, config)
		return err
	}
	do := func(r imago.Request) error {
		_, err := client.Do(ctx, r)
		return err
	}
	pinned, err := client.NewProducer(ctx, "t", imago.ProducerConfig{Partitioner: imago.ToPartition(7)})
	must(t, err)
	for _, test := range []struct {
		err, want error
		names     string
	}{
		{p.Send(ctx, imago.Message{Payload: make([]byte, client.MaxPayload()+1)}, nil), imago.ErrTooLarge, "payload"},
		{p.Send(ctx, imago.Message{Key: make([]byte, protocol.MaxKey+1)}, nil), imago.ErrTooLarge, "key"},
		{pinned.Send(ctx, text("x"), nil), imago.ErrNoPartition, "7"},
		{read("typo", 0, imago.ReaderConfig{}), imago.ErrNoTopic, "typo"},
		{read("t\r\nQUIT", 0, imago.ReaderConfig{}), imago.ErrBadName, "QUIT"},
		{read("t", -1, imago.ReaderConfig{}), imago.ErrNoPartition, "-1"},
		{read("t", 0, imago.ReaderConfig{From: imago.FromOffset(99)}), imago.ErrOutOfRange, ""},
		{read("t", 0, imago.ReaderConfig{Filter: imago.Filter{Where: "key =="}}), imago.ErrBadFilter, ""},
		{read("t", 0, imago.ReaderConfig{Filter: imago.Filter{Tags: []string{"a,b"}}}), imago.ErrBadFilter, "a,b"},
		{read("t", 0, imago.ReaderConfig{Filter: imago.Filter{Where: strings.Repeat("x", protocol.MaxLine)}}), imago.ErrTooLarge, "GET"},
		{do(imago.Request{Verb: protocol.Stats, Options: map[string]string{"a\nQUIT": ""}}), imago.ErrSyntax, "option"},
	} {
		if !errors.Is(test.err, test.want) || !strings.Contains(test.err.Error(), test.names) {
			t.Errorf("got %v, want %v about %q", test.err, test.want, test.names)
		}
	}
	wantEqual(t, []imago.Receipt{publish(t, p, text("x"))}, []imago.Receipt{{}})
}

func TestAdminAndGenericRequests(t *testing.T) {
	client, _ := open(t, 2, imago.ProducerConfig{})
	ctx := t.Context()
	must(t, client.UpdateTopic(ctx, "t", imago.SegmentBytes(1<<20), imago.RetentionAge(48*time.Hour),
		imago.RetentionBytes(1<<30), imago.DedupeWindow(time.Minute), imago.MaxAttempts(3)))
	report, err := client.Topic(ctx, "t")
	must(t, err)
	wantEqual(t, []protocol.TopicSettings{report.Settings}, []protocol.TopicSettings{{
		Partitions: 2, Segment: 1 << 20, DedupeWindow: protocol.Duration(time.Minute), MaxAttempts: 3,
		Retention: protocol.Retention{Age: protocol.Duration(48 * time.Hour), Bytes: 1 << 30, Then: protocol.ThenDelete},
	}})
	partitions, err := client.Partitions(ctx, "t")
	must(t, err)
	topics, err := client.Topics(ctx)
	must(t, err)
	stats, err := client.Stats(ctx)
	must(t, err)
	wantEqual(t, append(partitions, len(topics), stats.Topics), []int{0, 1, 1, 1})

	const awkward = "a \"key\"\r\nQUIT"
	_, err = client.Do(ctx, imago.Request{Verb: protocol.Pub, Args: []string{"t"}, Options: map[string]string{"key": awkward}, Payload: []byte("x")})
	must(t, err)
	find, enough := imago.Request{Verb: protocol.Find, Args: []string{"t"}, Options: map[string]string{"key": awkward}}, errors.New("enough")
	reply, err := client.Do(ctx, find)
	must(t, err)
	var streamed string
	_, err = client.Stream(ctx, find, func(f *protocol.Frame) error {
		streamed = string(f.Payload)
		return enough
	})
	wantError(t, err, enough)
	wantEqual(t, []string{string(reply.Frames[0].Payload), streamed}, []string{"x", "x"})
}

func TestMoreWaitingRequestsThanOneConnectionMayHave(t *testing.T) {
	client, p := open(t, 1, imago.ProducerConfig{})
	var polls errgroup.Group
	for range protocol.MaxTagged + 100 {
		reader, err := client.NewReader(t.Context(), "t", 0, imago.ReaderConfig{})
		must(t, err)
		polls.Go(func() error {
			_, err := next(t, reader)
			return err
		})
	}
	publish(t, p, text("x"))
	must(t, polls.Wait())
}

func TestDialSkipsServersThatAreNotBrokers(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.WriteString(conn, "SSH-2.0\r\n")
			conn.Close()
		}
	}()
	_, err = imago.Dial(t.Context(), listener.Addr().String())
	wantError(t, err, imago.ErrConnection)
	_, err = dial(t, listener.Addr().String()+", "+imagotest.Start(t).Addr+",").Stats(t.Context())
	must(t, err)
}
