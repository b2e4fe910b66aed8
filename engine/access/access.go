// Package access says who may do what: it checks passwords, and matches topics against each user's
// patterns.
//
// It imports only protocol.
package access

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/crypto/bcrypt"

	"github.com/imagomq/imago/protocol"
)

// User is someone who may log in. In a pattern, * stands for any run of characters.
type User struct {
	Name                    string
	PasswordHash            string // bcrypt
	Publish, Consume, Admin []string

	// verified is a digest of the password that last matched, so that a fleet of clients that
	// reconnects does not pay for bcrypt each.
	verified atomic.Pointer[[sha256.Size]byte]
}

// Everyone has every right. It is the user of a broker that has none, and of other brokers.
var Everyone = &User{Admin: []string{"*"}}

// May reports whether the user has a right on a topic. An admin may also publish and consume. With
// no topic, RightAny is met by any user, and the other rights need the pattern *. A nil user is one
// who has not logged in.
func (u *User) May(right protocol.Right, topic string) bool {
	switch {
	case right == protocol.RightNone:
		return true
	case u == nil:
		return false
	case matchesAny(u.Admin, topic):
		return true
	case right == protocol.RightAny:
		return topic == "" || matchesAny(u.Publish, topic) || matchesAny(u.Consume, topic)
	case right == protocol.RightPublish:
		return matchesAny(u.Publish, topic)
	default:
		return right == protocol.RightConsume && matchesAny(u.Consume, topic)
	}
}

// Check is May as an error.
func (u *User) Check(right protocol.Right, topic string) error {
	if u.May(right, topic) {
		return nil
	}
	if u == nil {
		return protocol.Denied.Errorf("log in first, with AUTH <user> <password>")
	}
	what := map[protocol.Right]string{
		protocol.RightAny: "any", protocol.RightPublish: "the publish", protocol.RightConsume: "the consume", protocol.RightAdmin: "the admin",
	}[right]
	where := "every topic"
	if topic != "" {
		where = protocol.Excerpt(topic)
	}
	return protocol.Denied.Errorf("the user %s needs %s right on %s", u.Name, what, where)
}

func matchesAny(patterns []string, topic string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, topic) })
}

func matches(pattern, topic string) bool {
	prefix, pattern, starred := strings.Cut(pattern, "*")
	topic, ok := strings.CutPrefix(topic, prefix)
	if !ok || !starred {
		return ok && topic == ""
	}
	for {
		part, rest, more := strings.Cut(pattern, "*")
		if !more {
			return strings.HasSuffix(topic, part)
		}
		if _, topic, ok = strings.Cut(topic, part); !ok {
			return false
		}
		pattern = rest
	}
}

// Users is a broker's list of users. It never changes; a reload makes another. An empty list lets
// anyone do anything.
type Users []*User

// Current returns what has become of a user who logged in under this list or an earlier one: nil if
// they are gone or their password has changed.
func (users Users) Current(u *User) *User {
	if len(users) == 0 || u == Everyone {
		return Everyone
	}
	if u == nil {
		return nil
	}
	if now := users.find(u.Name); now != nil && now.PasswordHash == u.PasswordHash {
		return now
	}
	return nil
}

func (users Users) find(name string) *User {
	for _, u := range users {
		if u.Name == name {
			return u
		}
	}
	return nil
}

// MaxWaitingLogins is how many logins may wait for their turn at bcrypt.
const MaxWaitingLogins = 1024

// Hashing is slow by design, so it gets a share of the cores and no more.
var (
	hashing = make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/4))
	waiting atomic.Int32
)

var errWrongLogin = protocol.Denied.Errorf("the user or password is wrong")

// Login checks a password. It may wait. With no users it returns nil and no error, as there is
// nobody to be.
func (users Users) Login(ctx context.Context, name, password string) (*User, error) {
	if len(users) == 0 {
		return nil, nil
	}
	u, known := users.find(name), true
	if u == nil {
		u, known = users[0], false // an unknown name takes as long as a wrong password
	}
	digest := sha256.Sum256([]byte(u.PasswordHash + password))
	if last := u.verified.Load(); known && last != nil && subtle.ConstantTimeCompare(last[:], digest[:]) == 1 {
		return u, nil
	}

	defer waiting.Add(-1)
	if waiting.Add(1) > MaxWaitingLogins {
		return nil, protocol.Unavailable.Errorf("too many logins are waiting; try again shortly")
	}
	select {
	case hashing <- struct{}{}:
		defer func() { <-hashing }()
	case <-ctx.Done():
		return nil, protocol.Unavailable.Errorf("the login was cut short")
	}
	// bcrypt would ignore what follows the first 72 bytes.
	if bcrypt.CompareHashAndPassword([]byte(u.PasswordHash), []byte(password)) != nil || !known || len(password) > 72 {
		return nil, errWrongLogin
	}
	u.verified.Store(&digest)
	return u, nil
}
