package conf

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/imagomq/imago/protocol"
)

// keys maps each dotted key to what stores its value.
type keys map[string]setter

func (c *Config) keys(cluster *Cluster) keys {
	return keys{
		"listen":                 text(&c.Listen),
		"advertise":              text(&c.Advertise),
		"http":                   parsed(&c.HTTP, parseAddressOrOff),
		"http_hosts":             list(&c.HTTPHosts),
		"data":                   text(&c.Data),
		"log_level":              parsed(&c.LogLevel, parseLogLevel),
		"allow_anonymous":        parsed(&c.AllowAnonymous, parseBool),
		"sync.mode":              word(&c.Sync.Mode),
		"sync.messages":          number(&c.Sync.Messages),
		"sync.bytes":             size(&c.Sync.Bytes),
		"sync.interval":          duration(&c.Sync.Interval),
		"limits.max_message":     size(&c.Limits.MaxMessage),
		"limits.max_connections": number(&c.Limits.MaxConnections),
		"limits.max_partitions":  number(&c.Limits.MaxPartitions),
		"limits.request_timeout": duration(&c.Limits.RequestTimeout),
		"tls.cert":               text(&c.TLS.Cert),
		"tls.key":                text(&c.TLS.Key),
		"tls.ca":                 text(&c.TLS.CA),
		"topics":                 c.setTopics,
		"users":                  c.setUsers,

		"cluster.zookeeper":       list(&cluster.ZooKeeper),
		"cluster.root":            text(&cluster.Root),
		"cluster.broker_id":       number(&cluster.BrokerID),
		"cluster.shard":           text(&cluster.Shard),
		"cluster.session_timeout": duration(&cluster.SessionTimeout),
		"cluster.min_in_sync":     number(&cluster.MinInSync),
		"cluster.replica_reads":   parsed(&cluster.ReplicaReads, parseReplicaReads),
		"cluster.secret":          text(&cluster.Secret),
		"cluster.zookeeper_auth":  text(&cluster.ZooKeeperAuth),
	}
}

func (t *Topic) keys() keys {
	return keys{
		"name":            text(&t.Name),
		"partitions":      number(&t.Settings.Partitions),
		"segment":         size(&t.Settings.Segment),
		"retention.age":   duration(&t.Settings.Retention.Age),
		"retention.bytes": size(&t.Settings.Retention.Bytes),
		"retention.then":  word(&t.Settings.Retention.Then),
		"dedupe_window":   duration(&t.Settings.DedupeWindow),
		"max_attempts":    number(&t.Settings.MaxAttempts),
	}
}

func (u *User) keys() keys {
	return keys{
		"name":          text(&u.Name),
		"password_hash": text(&u.PasswordHash),
		"publish":       list(&u.Publish),
		"consume":       list(&u.Consume),
		"admin":         list(&u.Admin),
	}
}

func (c *Config) setTopics(value any) error {
	// The first pass finds the "*" entry, wherever it stands, and the second inherits from it.
	base := Topic{Settings: protocol.DefaultTopicSettings()}
	topics, err := entries(value, base, (*Topic).keys)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(topics, func(t Topic) bool { return t.Name == AnyTopic }); i >= 0 {
		base.Settings = topics[i].Settings
	}
	c.Topics, err = entries(value, base, (*Topic).keys)
	return err
}

func (c *Config) setUsers(value any) (err error) {
	c.Users, err = entries(value, User{}, (*User).keys)
	return err
}

// entries reads a list of sections, each of which starts as a copy of base.
func entries[T Topic | User](value any, base T, keysOf func(*T) keys) ([]T, error) {
	items, ok := value.([]any)
	if !ok {
		return nil, fmt.Errorf("it must be a list in the file, whose entries each have a name")
	}
	var all []T
	for i, item := range items {
		section, ok := item.(tree)
		if !ok {
			return nil, fmt.Errorf("entry %d must be a section with a name, not a bare value", i+1)
		}
		entry := base
		if err := keysOf(&entry).setAll(section); err != nil {
			return nil, fmt.Errorf("entry %d: %w", i+1, err)
		}
		all = append(all, entry)
	}
	return all, nil
}

func (k keys) setAll(section tree) error {
	flat := tree{}
	if err := k.flatten(flat, "", section); err != nil {
		return err
	}
	for _, key := range sorted(flat) {
		if err := k[key](flat[key]); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
	}
	return nil
}

// flatten copies a section into flat under dotted, lower-case keys, all of which must be known.
func (k keys) flatten(flat tree, prefix string, section tree) error {
	for _, name := range sorted(section) {
		key, value := prefix+strings.ToLower(name), section[name]
		inner, isSection := value.(tree)
		_, repeated := flat[key]
		switch {
		case repeated:
			return fmt.Errorf("the key %s is given twice (letter case does not matter)", key)
		case k[key] != nil && value == nil:
			return fmt.Errorf("the key %s has no value; give it one or remove it", key)
		case k[key] != nil:
			flat[key] = value
		case len(k.under(key+".")) == 0:
			return fmt.Errorf("the key %s is unknown; here there are %s", showKey(prefix+name), strings.Join(k.under(prefix), ", "))
		case !isSection && value != nil:
			return fmt.Errorf("%s is a section, with the keys %s", key, strings.Join(k.under(key+"."), ", "))
		default:
			if err := k.flatten(flat, key+".", inner); err != nil {
				return err
			}
		}
	}
	return nil
}

// under lists the names directly below a prefix.
func (k keys) under(prefix string) (names []string) {
	for _, key := range sorted(k) {
		if rest, ok := strings.CutPrefix(key, prefix); ok {
			name, _, _ := strings.Cut(rest, ".")
			names = append(names, name)
		}
	}
	return slices.Compact(names)
}

func sorted[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

var afterKey = regexp.MustCompile(`(?s)([\s:=]).+`)

// showKey quotes a key without what follows it: a missing space makes "secret:word" one key.
func showKey(key string) string { return protocol.Excerpt(afterKey.ReplaceAllString(key, "$1...")) }
