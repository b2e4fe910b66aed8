package registry

import (
	"context"
	"errors"
	"path"
	"strconv"

	"github.com/go-zookeeper/zk"

	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/protocol"
)

// call runs do until it gets an answer from ZooKeeper or ctx ends. The library's calls take no context,
// so one that is abandoned runs on until it is answered or its session ends.
func call[T any](ctx context.Context, r *Registry, do func(*session) (T, error)) (T, error) {
	type answer struct {
		value T
		err   error
	}
	var none T
	for ctx.Err() == nil {
		var s *session
		if err := r.await(ctx, func() bool { s = r.session.Load(); return s != nil }); err != nil {
			return none, err
		}
		answered := make(chan answer, 1)
		go func() {
			value, err := do(s)
			answered <- answer{value, err}
		}()
		select {
		case a := <-answered:
			if !interrupted(a.err) {
				return a.value, r.explain(a.err)
			}
			pause(ctx)
		case <-ctx.Done():
		}
	}
	return none, r.explain(ctx.Err())
}

// change is a conditional write to one record.
type change struct {
	key     string
	record        // zero to delete
	version int64 // the one to replace: 0 to create, or anyVersion
	with    func(*session) []any
}

const anyVersion = -1

func (c change) ops(s *session) []any {
	var ops []any
	if c.with != nil {
		ops = c.with(s)
	}
	version := int32(max(c.version-1, anyVersion))
	switch {
	case c.data == nil:
		ops = append(ops, &zk.DeleteRequest{Path: s.root + c.key, Version: version})
	case c.version == 0:
		ops = append(ops, s.create(c.key, c.data, 0))
	default:
		ops = append(ops, &zk.SetDataRequest{Path: s.root + c.key, Data: c.data, Version: version})
	}
	return append(ops,
		&zk.SetDataRequest{Path: s.root + changesPath, Version: anyVersion},
		s.create(changesPath+"/", encode(c.key).data, zk.FlagSequence))
}

// write applies a change and waits for the view. The error is nil unless the outcome is Unknown.
func (r *Registry) write(ctx context.Context, c change) (shard.Outcome, error) {
	if len(c.data) > MaxRecord {
		return shard.Unknown, protocol.TooLarge.Errorf("the record of %s takes %d bytes and ZooKeeper holds %d; make it smaller",
			protocol.Excerpt(path.Base(c.key)), len(c.data), MaxRecord)
	}
	type result struct {
		outcome shard.Outcome
		count   int32 // of changes, up to the one that decided the outcome
	}
	inDoubt := false
	res, err := call(ctx, r, func(s *session) (res result, err error) {
		replies, err := s.Multi(c.ops(s)...)
		if err == nil {
			count, err := strconv.ParseInt(path.Base(replies[len(replies)-1].String), 10, 32)
			if count >= keptChanges {
				_ = s.Delete(s.root+changePath(int32(count-keptChanges)), anyVersion) // one left behind does no harm
			}
			return result{shard.Written, int32(count) + 1}, err
		} else if !conflicted(err) {
			inDoubt = true
			return res, err
		}
		if res.outcome = shard.Lost; inDoubt {
			if res.outcome, err = c.readBack(s); err != nil {
				return res, err
			}
		}
		_, stat, err := s.Get(s.root + changesPath)
		if err == nil {
			res.count = stat.Version
		}
		return res, err
	})
	if err != nil {
		return shard.Unknown, err
	}
	_ = r.await(ctx, func() bool { return r.view.seen >= res.count }) // the outcome stands either way
	if res.outcome == shard.Unknown {
		return shard.Unknown, protocol.Unavailable.Errorf("the link to ZooKeeper broke while %s was written, and it has changed since; look at it again", protocol.Excerpt(path.Base(c.key)))
	}
	return res.outcome, nil
}

// readBack finds out whether a change that now conflicts does so with an earlier try of itself.
func (c change) readBack(s *session) (shard.Outcome, error) {
	e, stat, err := read[any](s, c.key)
	switch {
	case err != nil:
		return shard.Unknown, err
	case stat == nil && c.data == nil, stat != nil && e.Write == c.token:
		return shard.Written, nil
	case stat != nil && int64(stat.Version) <= c.version:
		return shard.Lost, nil
	}
	return shard.Unknown, nil
}

// SwapShard writes a shard's node if the stored one still has node.Version, or if there is none and
// that is 0. The error is nil unless the outcome is Unknown.
func (r *Registry) SwapShard(ctx context.Context, name string, node shard.Node) (shard.Outcome, error) {
	if err := protocol.CheckName("shard", name); err != nil {
		return shard.Unknown, err
	}
	return r.write(ctx, change{key: shardsPath + "/" + name, record: encode(node), version: node.Version})
}

// writeTopic turns a lost write into protocol.Conflict.
func (r *Registry) writeTopic(ctx context.Context, name, whyLost string, c change) error {
	if err := protocol.CheckTopic(name); err != nil {
		return err
	}
	c.key = topicsPath + "/" + name
	outcome, err := r.write(ctx, c)
	if outcome == shard.Lost {
		return protocol.Conflict.Errorf("the topic %s %s", name, whyLost)
	}
	return err
}

// CreateTopic stores a new topic. It fails with protocol.Conflict if the name is taken or the id was
// ever used.
func (r *Registry) CreateTopic(ctx context.Context, topic protocol.Topic) error {
	return r.writeTopic(ctx, topic.Name, "exists, or was deleted from this cluster under the same id", change{
		record: encode(packTopic(topic)),
		with:   func(s *session) []any { return []any{s.create(idPath(topic.ID), encode(topic.Name).data, 0)} },
	})
}

// UpdateTopic replaces a definition. It fails with protocol.Conflict unless the stored one has the same
// id and Version.
func (r *Registry) UpdateTopic(ctx context.Context, topic Topic) error {
	return r.writeTopic(ctx, topic.Name, "was changed or deleted meanwhile; try again", change{
		record: encode(packTopic(topic.Topic)), version: topic.Version, with: whileAlive(topic.ID),
	})
}

// DeleteTopic removes a topic and its groups, and leaves a tombstone. It fails with protocol.Conflict
// if there is no topic of that name and id.
func (r *Registry) DeleteTopic(ctx context.Context, name string, id protocol.TopicID) error {
	err := r.writeTopic(ctx, name, "was deleted meanwhile", change{
		version: anyVersion,
		with: func(s *session) []any {
			return []any{&zk.SetDataRequest{Path: s.root + idPath(id), Data: encode(name).data, Version: 0}}
		},
	})
	if err != nil {
		return err
	}
	// Nothing reads the groups under a tombstone, so the topic is deleted even if this fails.
	if _, err := call(ctx, r, func(s *session) (bool, error) { return true, sweep(s, idPath(id)) }); err != nil {
		r.options.Logger.Warn("a deleted topic's groups were left in ZooKeeper", "topic", name, "error", err)
	}
	return nil
}

func sweep(s *session, folder string) error {
	names, _, err := s.Children(s.root + folder)
	if err != nil {
		return err
	}
	return inParallel(names, func(name string) error {
		if err := s.Delete(s.root+folder+"/"+name, anyVersion); !errors.Is(err, zk.ErrNoNode) {
			return err
		}
		return nil
	})
}

// WasDeleted reports whether a topic id has a tombstone. Tombstones are kept for good.
func (r *Registry) WasDeleted(ctx context.Context, id protocol.TopicID) (bool, error) {
	return call(ctx, r, func(s *session) (bool, error) {
		_, stat, err := read[string](s, idPath(id))
		return stat != nil && stat.Version > 0, err
	})
}

// CreateGroup stores a definition unless the group has one, and returns the one that stands. It fails
// with protocol.NoTopic if the topic is gone.
func (r *Registry) CreateGroup(ctx context.Context, key GroupKey, definition []byte) (stored []byte, created bool, err error) {
	if err := protocol.CheckName("group", key.Name); err != nil {
		return nil, false, err
	}
	outcome, err := r.write(ctx, change{key: key.path(), record: encode(definition), with: whileAlive(key.Topic)})
	if outcome != shard.Lost {
		return definition, outcome == shard.Written, err
	}
	if stored, ok := r.view.Group(key); ok {
		return stored, false, nil
	}
	if err := ctx.Err(); err != nil {
		return nil, false, r.explain(err)
	}
	return nil, false, protocol.NoTopic.Errorf("the group %s or its topic was deleted meanwhile; try again", key.Name)
}

// ReadGroup asks ZooKeeper itself for a group's definition, which is nil if there is none.
func (r *Registry) ReadGroup(ctx context.Context, key GroupKey) ([]byte, error) {
	return call(ctx, r, func(s *session) ([]byte, error) {
		if _, err := s.Sync(s.root); err != nil { // this server may be behind the others
			return nil, err
		}
		e, _, err := read[[]byte](s, key.path())
		return e.Value, err
	})
}

// DeleteGroup removes a group's definition. It fails with protocol.NoGroup if there is none.
func (r *Registry) DeleteGroup(ctx context.Context, key GroupKey) error {
	if err := protocol.CheckName("group", key.Name); err != nil {
		return err
	}
	outcome, err := r.write(ctx, change{key: key.path(), version: anyVersion})
	if outcome == shard.Lost {
		return protocol.NoGroup.Errorf("there is no group %s; check its name", key.Name)
	}
	return err
}

func (k GroupKey) path() string { return idPath(k.Topic) + "/" + k.Name }

// whileAlive keeps a write that was meant for one topic from reaching a later one of the same name.
func whileAlive(id protocol.TopicID) func(*session) []any {
	return func(s *session) []any { return []any{&zk.CheckVersionRequest{Path: s.root + idPath(id), Version: 0}} }
}
