package imago_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/protocol"
)

// drain reads a partition's backlog.
func drain(t *testing.T, client *imago.Client, topic string, partition int, config imago.ReaderConfig) (records []*imago.Record) {
	t.Helper()
	config.Drain = true
	reader, err := client.NewReader(t.Context(), topic, partition, config)
	must(t, err)
	defer reader.Close()
	for record, err := range reader.All(t.Context()) {
		must(t, err)
		records = append(records, record.Clone())
	}
	return records
}

// fill stores the messages 0 to n-1, a batch each.
func (c *fakeCluster) fill(n int) {
	p := c.producer(imago.ProducerConfig{})
	for _, payload := range numbered(n, 0) {
		_, err := p.Publish(c.t.Context(), text(payload))
		must(c.t, err)
	}
}

func (c *fakeCluster) reader() *imago.Reader {
	reader, err := c.client().NewReader(c.t.Context(), "t", 0, imago.ReaderConfig{Drain: true})
	must(c.t, err)
	return reader
}

// story tells what a reader yields.
func story(t *testing.T, reader *imago.Reader) (events []string) {
	t.Helper()
	for record, err := range reader.All(t.Context()) {
		gap, isGap := errors.AsType[*imago.GapError](err)
		switch {
		case err == nil:
			events = append(events, string(record.Payload))
		case !isGap:
			t.Fatal(err)
		case errors.Is(err, imago.ErrRecreated):
			events = append(events, "recreated")
		case errors.Is(err, imago.ErrExpired):
			events = append(events, fmt.Sprint("expired ", gap.From, gap.Next))
		case errors.Is(err, imago.ErrCorrupt):
			events = append(events, fmt.Sprint("corrupt ", gap.From, gap.Next))
		}
	}
	return events
}

// at is a fault for the first few GETs at an offset.
func at(offset string, times int, f fault) func(string, *protocol.Frame) fault {
	return func(_ string, request *protocol.Frame) fault {
		if string(request.Args[2]) != offset || times == 0 {
			return fault{}
		}
		times--
		return f
	}
}

func TestReaderReportsEveryGapAndGoesOn(t *testing.T) {
	whole := numbered(6, 0)
	withReplica := func(c *fakeCluster, master string) {
		c.route.Brokers["a"] = protocol.ShardRoute{Master: master, Replicas: []string{"a:2"}}
	}
	// Each change comes when the reader has the first two of six messages.
	for name, test := range map[string]struct {
		change func(c *fakeCluster)
		want   []string
	}{
		"expiry": {func(c *fakeCluster) { c.first = 4 }, []string{"0", "1", "expired 2 4", "4", "5"}},
		"damage on the disk": {
			func(c *fakeCluster) {
				c.fault = at("2", 1, fault{refuse: &protocol.Error{Code: protocol.Corrupt, Next: 3}})
			},
			[]string{"0", "1", "corrupt 2 3", "3", "4", "5"},
		},
		"damage that the broker missed": {
			func(c *fakeCluster) { c.logs[0][3][protocol.HeaderSize+1] ^= 1 },
			[]string{"0", "1", "2", "corrupt 3 4", "4", "5"},
		},
		"damage on the wire": {func(c *fakeCluster) { c.fault = at("2", 1, fault{flipBit: true}) }, whole},
		"a longer new topic": {func(c *fakeCluster) { c.route.ID++ }, append([]string{"0", "1", "recreated"}, whole...)},
		"a shorter new topic": {
			func(c *fakeCluster) { c.route.ID, c.logs[0] = 2, c.logs[0][:1] },
			[]string{"0", "1", "recreated", "0"},
		},
		"damage on the wire, to one batch and then another": {func(c *fakeCluster) {
			first, second := at("2", 1, fault{flipBit: true}), at("3", 1, fault{flipBit: true})
			c.fault = func(broker string, request *protocol.Frame) fault {
				return cmp.Or(first(broker, request), second(broker, request))
			}
		}, whole},
		"cut connections": {func(c *fakeCluster) { c.fault = at("2", 3, fault{cut: true}) }, whole},
		"a paused broker": {func(c *fakeCluster) { c.fault = at("2", 1, fault{slow: time.Hour}) }, whole},
		"no master": {func(c *fakeCluster) {
			withReplica(c, "")
			c.fault = always("a:1", fault{cut: true})
		}, whole},
		"damage on a replica": {func(c *fakeCluster) {
			withReplica(c, "a:1")
			c.fault = func(broker string, _ *protocol.Frame) fault {
				if broker == "a:2" {
					return fault{refuse: &protocol.Error{Code: protocol.Corrupt, Next: 5}}
				}
				return fault{replica: "a:2"}
			}
		}, whole},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, "a", func(t *testing.T, c *fakeCluster) {
				c.fill(6)
				reader := c.reader()
				c.change(func() { test.change(c) })
				wantEqual(t, story(t, reader), test.want)
			})
		})
	}
}

func TestReaderTakesTheBacklogFromAReplicaAndTheEndFromTheMaster(t *testing.T) {
	inBubble(t, "a", func(t *testing.T, c *fakeCluster) {
		c.fill(10)
		c.onRequest(at("first", 1, fault{replica: "a:2"}))
		wantEqual(t, story(t, c.reader()), numbered(10, 0))
		wantEqual(t, []int{c.count("a:1 GET"), c.count("a:2 GET")}, []int{3, 3})
	})
}

func TestADrainDoesNotEndWhereALaggingBrokerDoes(t *testing.T) {
	inBubble(t, "a", func(t *testing.T, c *fakeCluster) {
		c.fill(4)
		c.onRequest(at("first", 1, fault{behind: true}))
		wantEqual(t, story(t, c.reader()), numbered(4, 0))
	})
}

func TestALostBrokerIsAnErrorAndNotTheEnd(t *testing.T) {
	inBubble(t, "a", func(t *testing.T, c *fakeCluster) {
		c.fill(4)
		reader := c.reader()
		c.onRequest(always("a:1", fault{cut: true}))
		var last error
		for _, last = range reader.All(t.Context()) {
		}
		if wantError(t, last, imago.ErrTimeout, imago.ErrConnection); errors.Is(last, io.EOF) {
			t.Errorf("%v reads as the end", last)
		}
		c.onRequest(nil)
		wantEqual(t, story(t, reader), []string{"2", "3"})
	})
}

// poll calls Next with a short deadline, for up to a minute, until it gives something else.
func poll(t *testing.T, reader *imago.Reader) (record *imago.Record, err error) {
	const patience = 10 * time.Millisecond
	for range time.Minute / patience {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		record, err = reader.Next(ctx)
		if cancel(); !errors.Is(err, context.DeadlineExceeded) {
			break
		}
	}
	return record, err
}

func TestAReaderThatIsPolledOutlastsEachCall(t *testing.T) {
	inBubble(t, "a", func(t *testing.T, c *fakeCluster) {
		c.fill(6)
		client, err := imago.Dial(t.Context(), "seed:1", imago.WithDialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
			select {
			case <-time.After(50 * time.Millisecond):
				return c.dial(ctx, network, addr)
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}))
		must(t, err)
		defer client.Close()
		reader, err := client.NewReader(t.Context(), "t", 0, imago.ReaderConfig{})
		must(t, err)

		cutOnce, cutAlways := at("2", 1, fault{cut: true}), at("4", -1, fault{cut: true})
		c.onRequest(func(broker string, request *protocol.Frame) fault {
			return cmp.Or(cutOnce(broker, request), cutAlways(broker, request))
		})
		for _, want := range numbered(4, 0) {
			record, err := poll(t, reader)
			must(t, err)
			wantEqual(t, []string{string(record.Payload)}, []string{want})
		}
		_, err = poll(t, reader)
		wantError(t, err, imago.ErrTimeout, imago.ErrConnection)
	})
}

func TestRetriesGoToTheClientsLogger(t *testing.T) {
	inBubble(t, "a", func(t *testing.T, c *fakeCluster) {
		c.fill(1)
		c.onRequest(at("first", 2, fault{cut: true}))
		var logged strings.Builder
		drain(t, c.client(imago.WithLogger(slog.New(slog.NewTextHandler(&logged, nil)))), "t", 0, imago.ReaderConfig{})
		if strings.Count(logged.String(), "retrying") != 1 {
			t.Errorf("the log has %q", logged.String())
		}
	})
}

func TestDamageThatAReplicaMissesIsLeftToTheMaster(t *testing.T) {
	inBubble(t, "a", func(t *testing.T, c *fakeCluster) {
		const endless = 100
		c.fill(8)
		c.change(func() { c.logs[0][3][protocol.HeaderSize+1] ^= 1 })
		c.onRequest(func(broker string, _ *protocol.Frame) fault {
			if broker == "a:1" {
				return fault{replica: "a:2"}
			}
			return fault{cut: c.requests["a:2 GET"] >= endless}
		})
		wantEqual(t, story(t, c.reader()), []string{"0", "1", "2", "corrupt 3 4", "4", "5", "6", "7"})
		if c.count("a:2 GET") >= endless {
			t.Error("the replica was asked for as long as it answered")
		}
	})
}
