package engine

import "github.com/imagomq/imago/protocol"

// groups holds a term's consumer groups.
type groups struct{ term *Term }

// newGroups must not wait.
func newGroups(term *Term) *groups { return &groups{term: term} }

// unacked reports whether any member holds a message.
func (*groups) unacked() bool { return false }

// memberships is a session's part in groups. The zero value is ready.
type memberships struct{}

// flush reserves the place in the order of replies of any acks that have gathered. The session calls
// it before any other reply.
func (*memberships) flush() {}

// close leaves every group.
func (*memberships) close() {}

func groupHandlers() map[*protocol.Verb]handler { return nil }
