package main

import (
	"cmp"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/internal/load"
)

// store is a broker's data that is too large to make for each run. Between runs its broker is dead.
type store struct {
	broker *process
	folder string
	load   *load.Load
	count  int // of its first sender's messages
}

// The figures of storing.
const (
	restart = iota
	firstLookUp
	coldLookUp
	warmLookUp
)

// storing kills a broker that holds so many bytes, each message with its own key, and has just
// taken more. It times the restart, until a publish and a read succeed, and then look-ups by key: from an
// empty page cache, and once more. Left to itself, the system would keep more of a small store than of a large.
func storing(size uint64) *work {
	return &work{humanize.Bytes(size) + " stored", func(r *run) ([]float64, error) {
		s, c, err := r.openStore(size)
		if err != nil {
			return nil, err
		}
		before := s.load.Sent()
		if err := fill(r.ctx, c, s.load, r.stored/1000); err != nil {
			return nil, err
		}
		err = killAndEvict(s.broker, s.folder)
		c.close()
		if err != nil {
			return nil, err
		}
		seconds, err := r.timed(func() (err error) {
			if c, err = r.reviveStore(s); err != nil {
				return err
			}
			if err := c.publish(r.ctx, s.load.Sender(1).Next()); err != nil {
				return err
			}
			return s.verifyFrom(r, c, s.load.Sent()-1)
		})
		if err != nil {
			return nil, err
		}
		numbers := make([]int, 51)
		for i := range numbers {
			numbers[i] = rand.N(s.count)
		}
		cold, err := s.lookUps(r, c, numbers)
		if err != nil {
			return nil, err
		}
		warm, err := s.lookUps(r, c, numbers)
		first := cold[0]
		return []float64{
			restart: seconds, firstLookUp: first.Seconds(),
			coldLookUp: load.Percentile(cold, 50).Seconds(), warmLookUp: load.Percentile(warm, 50).Seconds(),
		}, cmp.Or(err, s.verifyFrom(r, c, before))
	}}
}

// killAndEvict drops a broker's folder from the page cache, where its mappings would keep it.
func killAndEvict(broker *process, folder string) error {
	broker.kill()
	return filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		return evict(path)
	})
}

// openStore starts the store's broker, and on the first run fills the store and checks all of it.
func (r *run) openStore(size uint64) (*store, *goClient, error) {
	if s := r.stores[size]; s != nil {
		c, err := r.reviveStore(s)
		return s, c, err
	}
	var space syscall.Statfs_t
	if err := syscall.Statfs(r.home, &space); err != nil {
		return nil, nil, err
	}
	if free := space.Bavail * uint64(space.Bsize); free < 2*size {
		return nil, nil, fmt.Errorf("%s has %s free and this needs %s; change -dir or -stored", r.dir, humanize.Bytes(free), humanize.Bytes(2*size))
	}
	folder, err := os.MkdirTemp(r.home, "store")
	if err != nil {
		return nil, nil, err
	}
	r.folder = folder
	l, conns, err := traffic{Shape: keyed}.open(r)
	if err != nil {
		return nil, nil, err
	}
	if err := fill(r.ctx, conns[0], l, size); err != nil {
		return nil, nil, err
	}
	r.stores[size] = &store{r.servers.nodes[0], folder, l, l.Sent()}
	return r.stores[size], conns[0].(*goClient), verify(r.ctx, conns[0], l)
}

func (r *run) reviveStore(s *store) (*goClient, error) {
	r.servers = &servers{nodes: []*process{s.broker}}
	if err := r.revive(s.broker); err != nil {
		return nil, err
	}
	c, err := r.connect()
	if err != nil {
		return nil, err
	}
	return c.(*goClient), nil
}

func (s *store) verifyFrom(r *run, c *goClient, offset int) error {
	checker := s.load.Checker()
	err := c.readWith(r.ctx, imago.ReaderConfig{From: imago.FromOffset(uint64(offset)), Drain: true}, checker.Check)
	if want := s.load.Sent() - offset; err == nil && checker.Count() != want {
		err = fmt.Errorf("%d of the last %d messages came back", checker.Count(), want)
	}
	return err
}

// lookUps times the finding of some messages by their keys.
func (s *store) lookUps(r *run, c *goClient, numbers []int) ([]time.Duration, error) {
	times, payloads := make([]time.Duration, len(numbers)), map[int][]byte{}
	_, err := r.timed(func() error {
		for i, number := range numbers {
			began := time.Now()
			found, err := c.Find(r.ctx, topic, imago.Query{Key: string(load.AppendKey(nil, uint64(number)))})
			if times[i] = time.Since(began); err != nil || len(found) != 1 || found[0].Offset != uint64(number) {
				return cmp.Or(err, fmt.Errorf("the key of message %d did not find it alone, but %d messages", number, len(found)))
			}
			payloads[number] = found[0].Payload
		}
		return nil
	})
	checker := s.load.Checker() // only now, as its memory grows with the store and would empty the processor's cache
	for _, payload := range payloads {
		err = cmp.Or(err, checker.Check(load.Unordered, payload))
	}
	return times, err
}
