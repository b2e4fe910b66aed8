package nats

import (
	"bytes"
	"strconv"

	"github.com/imagomq/imago/protocol"
)

const headerVersion = "NATS/1.0"

// These headers stand for a message's own fields.
const (
	idHeader  = "Nats-Msg-Id"
	keyHeader = "Imago-Key"
	tagHeader = "Imago-Tag"
)

// subjectHeader keeps the subject of a stored message, unless that is the name of its topic.
var subjectHeader = []byte("Nats-Subject")

// unsupportedHeaders begin the names of those that ask JetStream for something that imago does not do.
var unsupportedHeaders = []string{"Nats-Expected-Last-", "Nats-Rollup", "Nats-TTL", "Nats-Incr", "Nats-Batch-", "Nats-Schedule"}

var lineEnd = []byte(protocol.LineEnd)

// readHeader adds what a NATS header holds to a message that is to be stored.
func (st *stream) readHeader(header []byte, stored *protocol.Message) error {
	line, rest, _ := bytes.Cut(header, lineEnd)
	if string(bytes.TrimSpace(line)) != headerVersion {
		return errBadRequest.saying("a stored message's header must begin with the line %s, not %s", headerVersion, protocol.Excerpt(line))
	}
	for len(rest) > 0 {
		if line, rest, _ = bytes.Cut(rest, lineEnd); len(line) == 0 {
			continue
		}
		name, value, ok := bytes.Cut(line, []byte(":"))
		if !ok {
			return errBadRequest.saying("the header line %s has no colon", protocol.Excerpt(line))
		}
		if err := st.readField(name, bytes.TrimLeft(value, " \t"), stored); err != nil {
			return err
		}
	}
	return nil
}

func (st *stream) readField(name, value []byte, stored *protocol.Message) error {
	var field *[]byte
	switch string(name) {
	case idHeader:
		field = &stored.ID
	case keyHeader:
		field = &stored.Key
	case tagHeader:
		field = &stored.Tag
	case "Nats-Expected-Stream":
		if string(value) != st.name {
			return errWrongStream
		}
	}
	if field != nil && len(*field) == 0 && len(value) > 0 {
		*field = value
		return nil
	}
	for _, prefix := range unsupportedHeaders {
		if hasPrefix(name, prefix) {
			return errBadRequest.saying("the header %s is not supported by imago", protocol.Excerpt(name))
		}
	}
	stored.Headers = stored.Headers.Append(name, value)
	return nil
}

// subjectOf gives a stored message's subject, and whether a header holds it.
func (st *stream) subjectOf(stored *protocol.Message) (subject []byte, inHeader bool) {
	if subject, ok := stored.Headers.Get(string(subjectHeader)); ok && len(subject) > 0 && fitsLine(subject) {
		return subject, true
	}
	return st.ownSubject, false
}

// present gives a stored message's subject, and its NATS header, which is built in buf and may be empty.
func (st *stream) present(stored *protocol.Message, buf []byte) (subject, header []byte) {
	subject, skip := st.subjectOf(stored)
	header = buf[:0]
	if len(stored.ID) > 0 {
		header = appendField(header, idHeader, stored.ID)
	}
	if len(stored.Key) > 0 {
		header = appendField(header, keyHeader, stored.Key)
	}
	if len(stored.Tag) > 0 {
		header = appendField(header, tagHeader, stored.Tag)
	}
	for name, value := range stored.Headers.All() {
		if skip && bytes.Equal(name, subjectHeader) {
			skip = false
		} else {
			header = appendField(header, name, value)
		}
	}
	if len(header) > 0 {
		header = append(header, lineEnd...)
	}
	return subject, header
}

// appendField quotes a value with a line break, which NATS has no way to carry.
func appendField[T string | []byte](header []byte, name T, value []byte) []byte {
	if len(header) == 0 {
		header = append(header, headerVersion+protocol.LineEnd...)
	}
	header = append(append(header, name...), ": "...)
	if bytes.ContainsAny(value, "\r\n") {
		return append(strconv.AppendQuote(header, string(value)), lineEnd...)
	}
	return append(append(header, value...), lineEnd...)
}
