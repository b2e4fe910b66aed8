package protocol

import (
	"strconv"
	"time"
	"unicode"
	"unicode/utf8"
	"unsafe"
)

// TimeLayout is RFC 3339 to the millisecond, as the broker writes times.
const TimeLayout = "2006-01-02T15:04:05.000Z07:00"

// LineEnd ends every line and payload that imago sends.
const LineEnd = "\r\n"

// Line is a request or reply being appended to a buffer. It quotes whatever needs it, so users' text
// stays text.
type Line []byte

// NewLine starts a line at the end of dst. A tag of 0 is left out.
func NewLine(dst []byte, tag uint64, verb *Verb) Line {
	if tag != 0 {
		dst = append(strconv.AppendUint(append(dst, '@'), tag, 10), ' ')
	}
	return append(dst, verb.Name...)
}

// Arg adds an argument.
func (l Line) Arg(value string) Line { return appendValue(append(l, ' '), value) }

// Number adds a numeric argument.
func (l Line) Number(n uint64) Line { return strconv.AppendUint(append(l, ' '), n, 10) }

// Text adds an option, unless its value is empty.
func (l Line) Text(name, value string) Line {
	if value == "" {
		return l
	}
	return appendValue(l.name(name), value)
}

// Bytes adds an option, even if its value is empty.
func (l Line) Bytes(name string, value []byte) Line {
	return appendValue(l.name(name), unsafe.String(unsafe.SliceData(value), len(value)))
}

// Uint adds a numeric option.
func (l Line) Uint(name string, n uint64) Line { return strconv.AppendUint(l.name(name), n, 10) }

// Flag adds name=true if set, and otherwise nothing.
func (l Line) Flag(name string, set bool) Line {
	if !set {
		return l
	}
	return append(l.name(name), "true"...)
}

// Duration adds an option, unless d is 0.
func (l Line) Duration(name string, d time.Duration) Line {
	if d == 0 {
		return l
	}
	return append(l.name(name), FormatDuration(d)...)
}

// Time adds a time, given in Unix milliseconds.
func (l Line) Time(name string, unixMilli int64) Line {
	return time.UnixMilli(unixMilli).UTC().AppendFormat(l.name(name), TimeLayout)
}

// Fields adds a message's key, tag, id and headers.
func (l Line) Fields(m *Message) Line {
	if len(m.Key) > 0 {
		l = l.Bytes("key", m.Key)
	}
	if len(m.Tag) > 0 {
		l = l.Bytes("tag", m.Tag)
	}
	if len(m.ID) > 0 {
		l = l.Bytes("id", m.ID)
	}
	for name, value := range m.Headers.All() {
		l = l.Bytes("h."+string(name), value)
	}
	return l
}

// Options adds the options of another line.
func (l Line) Options(options []Option) Line {
	for _, option := range options {
		l = l.Bytes(string(option.Name), option.Value)
	}
	return l
}

// End finishes the line.
func (l Line) End() []byte { return append(l, LineEnd...) }

// Size finishes the line with the size of a payload. The caller sends the payload and a LineEnd.
func (l Line) Size(n int) []byte { return l.Number(uint64(n)).End() }

// Payload finishes the line and adds its payload.
func (l Line) Payload(payload []byte) []byte {
	return append(append(l.Size(len(payload)), payload...), LineEnd...)
}

func (l Line) name(name string) Line { return append(append(append(l, ' '), name...), '=') }

func appendValue(dst []byte, value string) []byte {
	bare := value != "" && value[0] != ':'
	for _, r := range value {
		if r <= ' ' || r == '"' || r == '=' || r > '~' && (r == utf8.RuneError || !unicode.IsPrint(r)) {
			bare = false
			break
		}
	}
	if bare {
		return append(dst, value...)
	}
	return strconv.AppendQuote(dst, value)
}
