package main

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/redis/rueidis"
	"golang.org/x/sync/errgroup"

	"github.com/imagomq/imago/protocol"
)

var (
	redisAlways = &system{"Redis always", "redis", startRedis, connectRedis(0)}
	// A short pause lets concurrent calls share a write, and so a sync.
	redisAlwaysPausing = &system{"Redis always, 20 µs flush delay", "redis", startRedis, connectRedis(20 * time.Microsecond)}
)

const (
	// redisBatch is how many entries go in a transaction. Redis syncs after each 16 KiB of plain
	// commands that it reads, but only once for a transaction.
	redisBatch = 4000
	// redisDepth is how many transactions or ranges are in flight, so that neither side idles.
	redisDepth = 4
)

// startRedis runs Redis with an append-only file, and no snapshots or rewrites to slow it.
func startRedis(r *run, _ int) (*servers, error) {
	p, err := r.newProcess()
	if err != nil {
		return nil, err
	}
	host, port, _ := net.SplitHostPort(p.addr)
	config := fmt.Sprintf("bind %s\nport %s\nsave \"\"\nappendonly yes\nappendfsync always\nauto-aof-rewrite-percentage 0\n", host, port)
	return &servers{nodes: []*process{p}}, r.launch(p, "redis.conf", config, "redis-server")
}

// redisClient is rueidis, which pipelines concurrent calls by itself. It is fastest with a context that
// cannot end; a call ends anyway when its server is killed.
type redisClient struct{ rueidis.Client }

func connectRedis(flushDelay time.Duration) func(context.Context, *servers) (conn, error) {
	return func(_ context.Context, s *servers) (conn, error) {
		client, err := rueidis.NewClient(rueidis.ClientOption{
			InitAddress: s.addrs(), ForceSingleClient: true, PipelineMultiplex: -1, DisableCache: true, DisableRetry: true,
			MaxFlushDelay: flushDelay,
		})
		return redisClient{client}, err
	}
}

func (c redisClient) close() { c.Close() }

func (c redisClient) add(payload []byte) rueidis.Completed {
	return c.B().Xadd().Key(topic).Id("*").FieldValue().FieldValue("p", rueidis.BinaryString(payload)).Build()
}

func (c redisClient) publish(_ context.Context, m *protocol.Message) error {
	return c.Do(context.Background(), c.add(m.Payload)).Error()
}

func (c redisClient) bulk(_ context.Context, open func() feed) error {
	var senders errgroup.Group
	for range redisDepth {
		senders.Go(func() error { return c.transact(open()) })
	}
	return senders.Wait()
}

func (c redisClient) transact(next feed) error {
	var commands rueidis.Commands
	var payloads []byte
	for more := true; more; {
		commands, payloads = append(commands[:0], c.B().Multi().Build()), payloads[:0]
		for more && len(commands) <= redisBatch {
			m := next()
			if more = m != nil; more {
				payloads = append(payloads, m.Payload...)
				commands = append(commands, c.add(payloads[len(payloads)-len(m.Payload):]))
			}
		}
		commands = append(commands, c.B().Exec().Build())
		for _, reply := range c.DoMulti(context.Background(), commands...) {
			if err := reply.Error(); err != nil {
				return err
			}
		}
	}
	return nil
}

// read asks for ranges of time, because unlike pages they can be pipelined.
func (c redisClient) read(ctx context.Context, each sink) error {
	first, last, count, err := c.extent()
	if err != nil {
		return err
	}
	step := max(1, (last-first)*redisBatch/count)
	replies := make(chan chan rueidis.RedisResult, redisDepth-1)
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error {
		defer close(replies)
		for from := first; from <= last; from += step {
			reply := make(chan rueidis.RedisResult, 1)
			select {
			case replies <- reply:
			case <-ctx.Done():
				return ctx.Err()
			}
			both.Go(func() error {
				reply <- c.Do(context.Background(), c.B().Xrange().Key(topic).Start(fmt.Sprint(from)).End(fmt.Sprint(from+step-1)).Build())
				return nil
			})
		}
		return nil
	})
	both.Go(func() error {
		for reply := range replies {
			if err := deliverRange(<-reply, each); err != nil {
				return err
			}
		}
		return nil
	})
	return both.Wait()
}

// extent gives the stream's first and last milliseconds, and its length.
func (c redisClient) extent() (first, last, count int64, err error) {
	info, err := c.Do(context.Background(), c.B().XinfoStream().Key(topic).Build()).AsMap()
	if err != nil {
		return 0, 0, 0, err
	}
	oldest, newest, length := info["recorded-first-entry-id"], info["last-generated-id"], info["length"]
	from, _ := oldest.ToString() // a missing one fails the scan
	to, _ := newest.ToString()
	if _, err := fmt.Sscanf(from+" "+to, "%d-%d %d-", &first, new(int), &last); err != nil {
		return 0, 0, 0, fmt.Errorf("reading XINFO STREAM (Redis 7 or later is needed): %w", err)
	}
	count, err = length.AsInt64()
	return first, last, count, err
}

// deliverRange walks a reply of [id, [field, payload]] entries without copying it.
func deliverRange(reply rueidis.RedisResult, each sink) error {
	entries, err := reply.ToArray()
	for i := 0; err == nil && i < len(entries); i++ {
		var payload []byte
		if entry, _ := entries[i].ToArray(); len(entry) == 2 {
			if fields, _ := entry[1].ToArray(); len(fields) == 2 {
				payload, _ = fields[1].AsBytes() // any other shape fails the check of the payload
			}
		}
		err = each(0, payload)
	}
	return err
}
