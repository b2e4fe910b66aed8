package faults

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/protocol"
)

const (
	topic = "t"
	clock = "15:04:05.000" // to match the brokers' logs
)

type place struct {
	partition int
	offset    uint64
}

// history is what clients were told. Each payload is unique, and begins with a number that rises.
type history struct {
	cluster *cluster

	mu        sync.Mutex
	sent      int
	acked     map[string]place
	failed    map[string]error
	seen      map[place]string          // by any reader
	delivered map[string]map[string]int // by group and payload
	ackCounts map[int]int               // acknowledgements, by partition
	problems  []string
}

func newHistory(c *cluster) *history {
	return &history{
		cluster: c, acked: map[string]place{}, failed: map[string]error{}, seen: map[place]string{},
		delivered: map[string]map[string]int{}, ackCounts: map[int]int{},
	}
}

func (h *history) nextPayload(key string) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sent++
	return fmt.Sprintf("%09d/%s", h.sent, key)
}

func (h *history) published(payload string, at place, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil {
		h.failed[payload] = err
		return
	}
	h.acked[payload] = at
	h.ackCounts[at.partition]++
}

func (h *history) handled(group, payload string, at place) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if before, ok := h.seen[at]; ok && before != payload {
		h.problems = append(h.problems, fmt.Sprintf("%v was read as %s and as %s", at, before, payload))
	}
	h.seen[at] = payload
	if group != "" {
		h.delivered[group][payload]++
	}
}

func (h *history) addGroup(group string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.delivered[group] == nil {
		h.delivered[group] = map[string]int{}
	}
}

func (h *history) problem(format string, args ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.problems = append(h.problems, time.Now().Format(clock)+" "+fmt.Sprintf(format, args...))
}

// stopAtAProblem ends the test while the brokers' logs, which it then prints, end near the cause.
func (h *history) stopAtAProblem() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.problems) > 0 {
		h.cluster.t.Fatal(h.problems[0])
	}
}

// awaitProgress waits until each of these partitions has acknowledged more.
func (h *history) awaitProgress(partitions ...int) {
	h.cluster.t.Helper()
	h.mu.Lock()
	before := maps.Clone(h.ackCounts)
	h.mu.Unlock()
	await.Until(h.cluster.t, fmt.Sprint("publishes are acknowledged on partitions ", partitions), func() bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		return !slices.ContainsFunc(partitions, func(p int) bool { return h.ackCounts[p] < before[p]+5 })
	})
}

type storedMessage struct {
	place
	shard, key, payload string
}

// readAll returns the topic's messages, a partition at a time.
func (c *cluster) readAll(client *imago.Client) (all []storedMessage) {
	c.t.Helper()
	var routes []protocol.Route
	await.Until(c.t, "the route is known", func() bool {
		routes, _ = imago.Rows[protocol.Route](c.t.Context(), client, imago.Request{Verb: protocol.TopicRoute, Args: []string{topic}})
		return len(routes) == 1
	})
	for partition, shard := range routes[0].Shards {
		reader, err := client.NewReader(c.t.Context(), topic, partition, imago.ReaderConfig{Drain: true})
		must(c.t, err)
		for record, err := range reader.All(c.t.Context()) {
			must(c.t, err)
			all = append(all, storedMessage{place{partition, record.Offset}, shard, string(record.Key), string(record.Payload)})
		}
		reader.Close()
	}
	return all
}

// checkStored holds what is stored against what publishers and readers were told.
func (h *history) checkStored(stored []storedMessage) {
	h.mu.Lock()
	defer h.mu.Unlock()
	problem := func(format string, args ...any) { h.problems = append(h.problems, fmt.Sprintf(format, args...)) }
	at, copies, latest := map[place]string{}, map[[2]string]int{}, map[string]storedMessage{}
	for _, m := range stored {
		at[m.place] = m.payload
		id := [2]string{m.shard, m.payload}
		if copies[id]++; copies[id] > 1 {
			problem("%s is stored twice on shard %s", m.payload, m.shard)
		}
		if err := h.failed[m.payload]; err != nil && !imago.MaybeStored(err) {
			problem("%s is stored, and its publisher was told: %v", m.payload, err)
		}
		if _, acked := h.acked[m.payload]; m.key == "" || !acked {
			continue
		}
		if before, ok := latest[m.key]; ok && (before.partition != m.partition || before.payload >= m.payload) {
			problem("the key is out of order: %+v, and then %+v", before, m)
		}
		latest[m.key] = m
	}
	for payload, p := range h.acked {
		if at[p] != payload {
			problem("%s was acknowledged at %v, which holds %q", payload, p, at[p])
		}
	}
	for p, payload := range h.seen {
		if at[p] != payload {
			problem("%s was delivered from %v, which holds %q", payload, p, at[p])
		}
	}
	for _, text := range h.problems[:min(len(h.problems), 10)] {
		h.cluster.t.Error(text)
	}
	h.cluster.t.Logf("%d acknowledged, %d failed, %d stored, %d problems", len(h.acked), len(h.failed), len(stored), len(h.problems))
}

func (h *history) awaitDelivered(stored []storedMessage) {
	h.cluster.t.Helper()
	for _, group := range slices.Sorted(maps.Keys(h.delivered)) {
		rest := slices.Clone(stored)
		await.Until(h.cluster.t, "the group "+group+" has had every message", func() bool {
			h.mu.Lock()
			defer h.mu.Unlock()
			rest = slices.DeleteFunc(rest, func(m storedMessage) bool { return h.delivered[group][m.payload] > 0 })
			return len(rest) == 0 || len(h.problems) > 0
		})
	}
}

// checkFlawless is for changes made in good order: no publish failed, and no message came twice.
func (h *history) checkFlawless() {
	t := h.cluster.t
	t.Helper()
	h.mu.Lock()
	defer h.mu.Unlock()
	for payload, err := range h.failed {
		t.Fatalf("%d publishes failed, such as %s: %v", len(h.failed), payload, err)
	}
	for group, counts := range h.delivered {
		for payload, count := range counts {
			if count > 1 {
				t.Fatalf("the group %s had %s %d times", group, payload, count)
			}
		}
	}
}

// logs returns the bytes of each of the broker's logs, by folder.
func (b *broker) logs() map[string][]byte {
	logs := map[string][]byte{}
	segments, _ := filepath.Glob(filepath.Join(b.Data, "topics", "*", "*", "*.log"))
	for _, path := range segments {
		folder, _ := filepath.Rel(b.Data, filepath.Dir(path))
		if data, _ := os.ReadFile(path); len(data) > 0 { // retention may have taken it
			logs[folder] = append(logs[folder], data...)
		}
	}
	return logs
}

// awaitIdentical waits until the brokers' files hold the same bytes. A log that expires may begin later
// on one than on another, and that of the groups is always such a log.
func (c *cluster) awaitIdentical(brokers []*broker, messagesExpire bool) {
	c.t.Helper()
	difference := ""
	defer func() {
		if difference != "" {
			c.t.Log(difference)
		}
	}()
	await.Until(c.t, "the copies are identical", func() bool {
		first := brokers[0].logs()
		for _, b := range brokers[1:] {
			other := b.logs()
			for _, folder := range slices.AppendSeq(slices.Collect(maps.Keys(first)), maps.Keys(other)) {
				x, y := first[folder], other[folder]
				expires := messagesExpire || strings.Contains(folder, "groups-")
				if n := min(len(x), len(y)); n == 0 || !bytes.Equal(x[len(x)-n:], y[len(y)-n:]) || !expires && len(x) != len(y) {
					difference = fmt.Sprintf("%s differs: %d bytes on broker %d, and %d on broker %d", folder, len(x), brokers[0].id, len(y), b.id)
					return false
				} else if len(x) != len(y) {
					c.t.Logf("%s begins later on one of brokers %d and %d", folder, brokers[0].id, b.id)
				}
			}
		}
		difference = ""
		return len(first) > 0
	})
}
