package protocol

import (
	"errors"
	"fmt"
	"strconv"
)

// Code is the stable, machine-readable part of an error. It is itself an error, so
// errors.Is(err, protocol.NoTopic) tests for it.
type Code string

// The error codes. Codes describes each one.
const (
	Syntax      Code = "syntax"
	UnknownVerb Code = "unknown_verb"
	BadName     Code = "bad_name"
	BadFilter   Code = "bad_filter"
	TooLarge    Code = "too_large"
	Limit       Code = "limit"
	NoTopic     Code = "no_topic"
	NoPartition Code = "no_partition"
	NoGroup     Code = "no_group"
	OutOfRange  Code = "out_of_range"
	Conflict    Code = "conflict"
	Fenced      Code = "fenced"
	NotHeld     Code = "not_held"
	Corrupt     Code = "corrupt"
	Denied      Code = "denied"
	Sequence    Code = "sequence"
	StaleKeys   Code = "stale_keys"
	Storage     Code = "storage"
	DiskFull    Code = "disk_full"
	NotMaster   Code = "not_master"
	Unavailable Code = "unavailable"
)

// CodeInfo is a row of the table of error codes.
type CodeInfo struct {
	Code      Code
	Retriable bool
	Meaning   string
}

// Codes lists every error code.
var Codes = []CodeInfo{
	{Syntax, false, "The request is malformed, or has an option or value that its verb does not take."},
	{UnknownVerb, false, "There is no such verb."},
	{BadName, false, "A topic, group, member or header name breaks the rules for names."},
	{BadFilter, false, "A `where` expression does not compile, or costs too much."},
	{TooLarge, false, "A line, payload, batch, key, tag, id or header is over its limit."},
	{Limit, false, "The broker holds as many of something as it may."},
	{NoTopic, false, "The topic does not exist."},
	{NoPartition, false, "The topic has no partition of that number."},
	{NoGroup, false, "The group does not exist."},
	{OutOfRange, false, "The offset has expired or is not yet written. `first=` and `next=` give the range."},
	{Conflict, false, "The request contradicts the settings of an existing topic, group or member."},
	{Fenced, false, "The message or partition now belongs to another member."},
	{NotHeld, false, "The member does not hold that message."},
	{Corrupt, false, "A batch fails its checksum. On a read, `next=` is the first offset after the damage."},
	{Denied, false, "The user is unknown or lacks the right."},
	{Sequence, true, "The producer's previous batch is not stored. Send again from the oldest unanswered one."},
	{StaleKeys, true, "The topic's keys were re-spread. Fetch the route and place the messages again."},
	{Storage, true, "The disk failed, and the broker is recovering."},
	{DiskFull, true, "The disk is full. Publishing resumes when there is room."},
	{NotMaster, true, "Another broker is the partition's master. Fetch the route again."},
	{Unavailable, true, "The broker is stopping or busy, or its shard cannot commit."},
}

func (c Code) Error() string { return string(c) }

// Retriable reports whether the same request may succeed later.
func (c Code) Retriable() bool {
	for _, info := range Codes {
		if info.Code == c {
			return info.Retriable
		}
	}
	return false
}

// Errorf returns an error with this code. Text from a user goes in through Excerpt.
func (c Code) Errorf(format string, args ...any) *Error {
	return &Error{Code: c, Text: fmt.Sprintf(format, args...)}
}

// Error is a -ERR reply.
type Error struct {
	Code Code
	Text string // a sentence that says what to do

	First, Next uint64 // both with OutOfRange; Next with Corrupt on a read
	MaybeStored bool   // the publish failed, and yet its messages may be in the log
	Fatal       bool   // the framing is lost, so the connection closes
}

func (e *Error) Error() string { return string(e.Code) + ": " + e.Text }

// Unwrap returns the code.
func (e *Error) Unwrap() error { return e.Code }

func (e *Error) fatal() *Error {
	e.Fatal = true
	return e
}

// AsError finds the Error in err, or else wraps err in one with the fallback code.
func AsError(err error, fallback Code) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return &Error{Code: fallback, Text: err.Error()}
}

// Excerpt quotes the start of a user's text for an error message.
func Excerpt[T string | []byte](text T) string {
	const most = 64
	if len(text) > most {
		return strconv.Quote(string(text[:most])) + "..."
	}
	return strconv.Quote(string(text))
}
