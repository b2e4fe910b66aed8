package registry

import (
	"errors"
	"path"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/imagomq/imago/cluster/shard"
	"github.com/imagomq/imago/protocol"
)

const (
	keptChanges   = 1024
	parallelReads = 32
)

// follower keeps the view current for one session.
type follower struct {
	*Registry
	s                *session
	changes, brokers <-chan zk.Event // nil when they need reading and watching again
	loaded           bool
	seen             int32
}

func (r *Registry) follow(s *session) error {
	f := follower{Registry: r, s: s}
	for {
		var retry <-chan time.Time
		if err := f.refresh(); interrupted(err) {
			retry = time.After(retryPause)
		} else if err != nil {
			return err
		}
		select {
		case <-f.changes:
			f.changes = nil
		case <-f.brokers:
			f.brokers = nil
		case <-r.claimed:
			f.brokers = nil
		case <-s.reconnected:
			f.changes, f.brokers = nil, nil
		case <-retry:
		case <-s.ctx.Done():
			return zk.ErrSessionExpired
		}
	}
}

func (f *follower) refresh() error {
	if !f.loaded {
		id, err := f.identify(f.s)
		if err != nil {
			return err
		}
		f.view.update(func() { f.view.clusterID = id })
	}
	if f.brokers == nil {
		if err := f.readBrokers(); err != nil {
			return err
		}
	}
	if f.changes == nil {
		if err := f.readChanges(); err != nil {
			return err
		}
	}
	f.session.Store(f.s)
	f.view.setErr(nil)
	return nil
}

func (f *follower) readChanges() error {
	_, stat, watch, err := f.s.GetW(f.s.root + changesPath)
	if err != nil {
		return err
	}
	for f.loaded && f.seen != stat.Version {
		e, entry, err := read[string](f.s, changePath(f.seen))
		if err == nil && entry != nil {
			err = f.load(e.Value)
		}
		if err != nil {
			return err
		}
		f.loaded = entry != nil
		f.seen++
	}
	if !f.loaded {
		if err := f.loadAll(); err != nil {
			return err
		}
	}
	f.loaded, f.seen, f.changes = true, stat.Version, watch
	f.view.update(func() { f.view.seen = stat.Version })
	return nil
}

// load brings one record of the view up to date.
func (f *follower) load(key string) error {
	folder, name := path.Dir(key), path.Base(key)
	switch folder {
	case shardsPath:
		e, stat, err := read[shard.Node](f.s, key)
		if err == nil && stat != nil {
			e.Value.Version = int64(stat.Version) + 1
			f.view.setShard(name, e.Value)
		}
		return err
	case topicsPath:
		return f.loadTopic(name)
	}
	var id protocol.TopicID
	if err := id.UnmarshalText([]byte(strings.TrimPrefix(folder, idsPath+"/"))); err != nil {
		return errors.Join(errFormat, err)
	}
	e, stat, err := read[[]byte](f.s, key)
	if err == nil {
		f.view.setGroup(GroupKey{id, name}, e.Value, stat != nil)
	}
	return err
}

func (f *follower) loadTopic(name string) error {
	e, stat, err := read[storedTopic](f.s, topicsPath+"/"+name)
	if err != nil {
		return err
	} else if stat == nil {
		f.view.setTopic(name, Topic{})
		return nil
	}
	topic, err := e.Value.unpack()
	if err == nil {
		f.view.setTopic(name, Topic{topic, int64(stat.Version) + 1})
	}
	return err
}

func (f *follower) loadAll() error {
	shards, _, err := f.s.Children(f.s.root + shardsPath)
	if err == nil {
		err = inParallel(shards, func(name string) error { return f.load(shardsPath + "/" + name) })
	}
	if err != nil {
		return err
	}
	topics, _, err := f.s.Children(f.s.root + topicsPath)
	if err != nil {
		return err
	}
	return inParallel(union(topics, f.view.TopicNames()), func(name string) error {
		if err := f.loadTopic(name); err != nil {
			return err
		}
		if topic, ok := f.view.Topic(name); ok {
			return f.loadGroups(topic.ID)
		}
		return nil
	})
}

func (f *follower) loadGroups(id protocol.TopicID) error {
	names, _, err := f.s.Children(f.s.root + idPath(id))
	if err != nil {
		return err
	}
	for _, name := range union(names, f.view.GroupNames(id)) {
		if err := f.load(idPath(id) + "/" + name); err != nil {
			return err
		}
	}
	return nil
}

func inParallel(names []string, do func(name string) error) error {
	var group errgroup.Group
	group.SetLimit(parallelReads)
	for _, name := range names {
		group.Go(func() error { return do(name) })
	}
	return group.Wait()
}
