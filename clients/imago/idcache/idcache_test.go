package idcache

import (
	"context"
	"net"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/imagomq/imago/clients/imagotest/await"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// startRedis runs a real server. It is ready once its own socket file exists, which it makes after
// binding the port, so the test never talks to another process that took the port first.
func startRedis(t *testing.T) (client *redis.Client, stop func()) {
	t.Helper()
	for range 5 {
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		address, dir := listener.Addr().(*net.TCPAddr), t.TempDir()
		listener.Close()
		server := exec.Command("redis-server", "--bind", "127.0.0.1", "--port", strconv.Itoa(address.Port), "--save", "", "--unixsocket", "ready")
		server.Dir = dir
		if err := server.Start(); err != nil {
			t.Fatalf("these tests need redis-server: %v", err)
		}
		exited, setExited := context.WithCancel(context.Background())
		go func() { _ = server.Wait(); setExited() }()
		stop = func() { _ = server.Process.Kill(); <-exited.Done() }
		t.Cleanup(stop)
		await.Until(t, "redis-server starts", func() bool { return exited.Err() != nil || len(must(os.ReadDir(dir))) > 0 })
		if exited.Err() == nil {
			client = redis.NewClient(&redis.Options{Addr: address.String(), MaxRetries: -1, DialerRetries: 1})
			t.Cleanup(func() { client.Close() })
			return client, stop
		}
	}
	t.Fatal("redis-server does not start")
	return nil, nil
}

func record(t *testing.T, c Cache, ids ...string) {
	t.Helper()
	for _, id := range ids {
		if err := c.Record(t.Context(), id); err != nil {
			t.Error(err)
		}
	}
}

func wantSeen(t *testing.T, c Cache, id string, redelivered, want bool) {
	t.Helper()
	if seen, err := c.Seen(t.Context(), id, redelivered); seen != want || err != nil {
		t.Errorf("Seen(%q, %t) = %t, %v; want %t", id, redelivered, seen, err, want)
	}
}

func TestOnlyRecordedIDsAreSeen(t *testing.T) {
	client, _ := startRedis(t)
	for name, c := range map[string]Cache{
		"lru":       must(NewLRU(1000)),
		"bloom":     must(NewBloom(1000)),
		"redis":     must(NewRedis(client, "a:", time.Hour)),
		"confirmed": must(NewConfirmedBloom(1000, must(NewRedis(client, "b:", time.Hour)))),
	} {
		t.Run(name, func(t *testing.T) {
			var workers sync.WaitGroup
			for _, stem := range []string{"", "A", "a", "*", "\x00\xff\r\nFLUSHALL\r\n"} {
				workers.Go(func() {
					for i := range 40 {
						id := stem + strconv.Itoa(i)
						wantSeen(t, c, id, false, false)
						wantSeen(t, c, id, true, false) // asking does not record
						record(t, c, id)
						wantSeen(t, c, id, true, true)
						wantSeen(t, c, id, false, name != "bloom")
					}
				})
			}
			workers.Wait()
		})
	}
}

func TestLRUForgetsTheLeastRecent(t *testing.T) {
	c := must(NewLRU(2))
	record(t, c, "a", "b")
	wantSeen(t, c, "a", false, true)
	record(t, c, "c")
	wantSeen(t, c, "a", false, true)
	wantSeen(t, c, "b", false, false)
}

func TestBloomRotates(t *testing.T) {
	const capacity = 1000
	c := must(NewBloom(capacity))
	for i := range 30 * capacity {
		wantSeen(t, c, strconv.Itoa(i), true, false)
		record(t, c, strconv.Itoa(i))
		wantSeen(t, c, strconv.Itoa(max(0, i-capacity+1)), true, true)
	}
	wantSeen(t, c, "0", true, false)
}

func TestFalseHitsSkipNothing(t *testing.T) {
	alone, confirmed := must(NewBloom(10)), must(NewConfirmedBloom(10, must(NewLRU(10))))
	for _, c := range []*Bloom{alone, confirmed} {
		c.newer.BitSet().SetAll()
		wantSeen(t, c, "new", false, false)
	}
	wantSeen(t, confirmed, "new", true, false)
}

func TestRedisIsSharedAndExpires(t *testing.T) {
	client, _ := startRedis(t)
	member := func() Cache { return must(NewConfirmedBloom(10, must(NewRedis(client, "g:", time.Hour)))) }
	record(t, member(), "a")
	wantSeen(t, member(), "a", true, true)
	if ttl := must(client.TTL(t.Context(), "g:a").Result()); ttl <= 0 || ttl > time.Hour {
		t.Errorf("the key's ttl is %v", ttl)
	}
	brief := must(NewRedis(client, "other:", time.Millisecond))
	wantSeen(t, brief, "a", true, false)
	record(t, brief, "a")
	await.Until(t, "the id expires", func() bool { return !must(brief.Seen(t.Context(), "a", true)) })
}

func TestRedisDownIsAnError(t *testing.T) {
	client, stop := startRedis(t)
	c := must(NewConfirmedBloom(10, must(NewRedis(client, "g:", time.Hour))))
	record(t, c, "a")
	stop()
	wantSeen(t, c, "new", false, false) // the filter answers alone
	if seen, err := c.Seen(t.Context(), "a", false); seen || err == nil {
		t.Errorf("Seen = %t, %v", seen, err)
	}
	if c.Record(t.Context(), "b") == nil {
		t.Error("Record succeeded")
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	var client struct{ redis.Cmdable }
	refused := func(_ Cache, err error) {
		t.Helper()
		if err == nil {
			t.Error("accepted")
		}
	}
	refused(NewLRU(0))
	refused(NewBloom(-1))
	refused(NewBloom(MaxCapacity + 1))
	refused(NewConfirmedBloom(1, nil))
	refused(NewRedis(nil, "g:", time.Hour))
	refused(NewRedis(client, "", time.Hour))
	refused(NewRedis(client, "g:", 60))
}
