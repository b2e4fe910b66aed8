package idcache

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// Redis is an exact Cache that a group's members share, and that outlives them. Each call is one
// round trip.
type Redis struct {
	client redis.Cmdable
	prefix string
	ttl    time.Duration
}

// NewRedis returns a cache that keeps each id for ttl, under the key prefix+id. The prefix names the
// topic and the group, as in "imago:orders:billing:". The caller closes the client.
func NewRedis(client redis.Cmdable, prefix string, ttl time.Duration) (*Redis, error) {
	switch {
	case client == nil:
		return nil, errors.New("idcache: NewRedis needs a client")
	case prefix == "":
		return nil, errors.New("idcache: give a key prefix that names the topic and the group, so that ids meet no other keys")
	case ttl < time.Millisecond:
		return nil, fmt.Errorf("idcache: the ttl is %v, and must be 1ms or more, such as 24*time.Hour", ttl)
	}
	return &Redis{client, prefix, ttl}, nil
}

// Seen implements Cache.
func (c *Redis) Seen(ctx context.Context, id string, _ bool) (bool, error) {
	found, err := c.client.Exists(ctx, c.prefix+id).Result()
	if err != nil {
		return false, fmt.Errorf("idcache: looking up an id in Redis: %w", err)
	}
	return found > 0, nil
}

// Record implements Cache.
func (c *Redis) Record(ctx context.Context, id string) error {
	if err := c.client.Set(ctx, c.prefix+id, "", c.ttl).Err(); err != nil {
		return fmt.Errorf("idcache: recording an id in Redis: %w", err)
	}
	return nil
}
