package engine

import (
	"context"
	"sync"
	"time"

	"github.com/imagomq/imago/engine/group"
	"github.com/imagomq/imago/engine/log"
)

// groups holds a term's consumer groups. The rules are in package group; these files give that
// machine its log, its clock and its messages.
//
//	group_log.go      a topic's groups, read from their log, which snapshots keep short
//	group_define.go   finding, creating and deleting a group
//	group_cluster.go  keeping those here in step with the cluster's definitions
//	group_state.go    one group: its lock, its timer and its view of the topic
//	group_record.go   storing what has changed in it
//	group_member.go   joining, and answering messages
//	group_take.go     waiting for messages, and being granted them
//	group_arrivals.go telling those who wait which partitions have grown
//	group_scan.go     reading what is offered, for sizes, keys and the filter
//	group_dead.go     dead letters
//	group_admin.go    reports, seeks and policies
//	group_session.go  a connection's members, for the verbs in verb_group*.go
//
// Locks are taken in the order topicGroups.mu, Group.mu, arrivals.mu. None is held across I/O, and a
// group has a goroutine only while it moves dead letters.
type groups struct {
	term    *Term
	started time.Time
	topics  sync.Map // *Topic -> *topicGroups
}

// groupRetry is the pause before work that no client waits for is tried again.
const groupRetry = time.Second

// newGroups must not wait.
func newGroups(term *Term) *groups {
	gs := &groups{term: term, started: time.Now()}
	term.Go(gs.watch)
	term.Go(gs.resume)
	return gs
}

func (gs *groups) now() time.Duration { return time.Since(gs.started) }

func (gs *groups) clocks() group.Time {
	return group.Time{Monotonic: gs.now(), Wall: gs.term.broker.now()}
}

// loaded yields the groups that are in memory.
func (gs *groups) loaded(yield func(*Group) bool) {
	for _, tg := range gs.topics.Range {
		for _, g := range tg.(*topicGroups).list() {
			if !yield(g) {
				return
			}
		}
	}
}

// watch passes on what happens to topics and to the term, and ends with the term.
func (gs *groups) watch(ctx context.Context) {
	for {
		topicsChanged, pauseChanged, over := gs.term.broker.TopicsChanged(), gs.term.pauseChanged.Next(), ctx.Err() != nil
		for g := range gs.loaded {
			g.review()
		}
		for t, tg := range gs.topics.Range {
			if over || t.(*Topic).Err() != nil {
				gs.topics.Delete(t)
				tg.(*topicGroups).release()
			}
		}
		if over {
			return
		}
		select {
		case <-topicsChanged:
		case <-pauseChanged:
		case <-ctx.Done():
		}
	}
}

// resume loads the groups that an earlier term left, so that their dead letters move with no client.
func (gs *groups) resume(ctx context.Context) {
	b := gs.term.broker
	for pending := true; pending; {
		pending = false
		for _, l := range b.store.Logs() {
			if t := b.TopicByID(l.ID().Topic); t != nil && l.ID().Kind == log.Groups && l.Bounds().Next > 0 {
				if _, err := gs.of(ctx, t); err != nil && ctx.Err() == nil && t.Err() == nil {
					b.logger.Warn("a topic's groups cannot be loaded yet", "topic", t.Name, "error", err)
					pending = true
				}
			}
		}
		pending = pending && pause(ctx, groupRetry)
	}
}

// unacked reports whether any member holds a message.
func (gs *groups) unacked() bool {
	for g := range gs.loaded {
		if g.unacked() {
			return true
		}
	}
	return false
}
