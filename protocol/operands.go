package protocol

import (
	"math"
	"strings"
	"time"
)

// Operands reads typed values from a frame. It keeps the first mistake, so that a caller reads all
// that it needs and checks Err once. An option that is absent reads as the fallback, or as zero.
type Operands struct {
	frame *Frame
	err   *Error
}

// Operands starts reading the frame's arguments and options.
func (f *Frame) Operands() Operands { return Operands{frame: f} }

// Err is the first mistake found.
func (o *Operands) Err() error {
	if o.err == nil {
		return nil
	}
	return o.err
}

// Fail records a mistake in the named argument or option, if err is one.
func (o *Operands) Fail(name string, err error) {
	if err != nil && o.err == nil {
		o.err = Syntax.Errorf("for %s, %v", name, err)
	}
}

// Has reports whether the option is present.
func (o *Operands) Has(name string) bool {
	_, ok := o.frame.Option(name)
	return ok
}

// Bytes returns an option's value in place.
func (o *Operands) Bytes(name string) []byte {
	value, _ := o.frame.Option(name)
	return value
}

// Text returns a copy of an option's value.
func (o *Operands) Text(name string) string { return string(o.Bytes(name)) }

// Arg reads argument i as a number of at most limit.
func (o *Operands) Arg(i int, limit uint64) uint64 {
	return o.number(o.frame.Verb.Args[i], o.frame.Args[i], 0, limit)
}

// Partition reads argument i as the number of a partition.
func (o *Operands) Partition(i int) int { return int(o.Arg(i, math.MaxInt32)) }

// Uint reads an option as any number.
func (o *Operands) Uint(name string) uint64 {
	value, ok := o.frame.Option(name)
	if !ok {
		return 0
	}
	return o.number(name, value, 0, math.MaxUint64)
}

// Int reads an option as a number from least to most.
func (o *Operands) Int(name string, fallback, least, most int) int {
	value, ok := o.frame.Option(name)
	if !ok {
		return fallback
	}
	return int(o.number(name, value, uint64(least), uint64(most)))
}

func (o *Operands) number(name string, value []byte, least, most uint64) uint64 {
	n, ok := parseUint(value)
	if ok && least <= n && n <= most {
		return n
	}
	if o.err == nil {
		o.err = Syntax.Errorf("for %s, %s is not a whole number from %d to %d", name, Excerpt(value), least, most)
	}
	return least
}

// Choice reads an option as one of some lower-case words, or as "" if it is absent.
func (o *Operands) Choice(name string, words ...string) string {
	value, ok := o.frame.Option(name)
	for _, word := range words {
		if equalFold(value, word) {
			return word
		}
	}
	if ok && o.err == nil {
		o.err = Syntax.Errorf("for %s, %s is not %s", name, Excerpt(value), strings.Join(words, " or "))
	}
	return ""
}

// Flag reads an option as true or false.
func (o *Operands) Flag(name string) bool { return o.Choice(name, "true", "false") == "true" }

// Size reads an option as a count of bytes.
func (o *Operands) Size(name string, fallback int64) int64 {
	return parseOption(o, name, fallback, ParseSize)
}

// Duration reads an option as a duration of at most limit.
func (o *Operands) Duration(name string, fallback, limit time.Duration) time.Duration {
	d := parseOption(o, name, fallback, ParseDuration)
	if d > limit && o.err == nil {
		o.err = TooLarge.Errorf("for %s, %s is over the limit of %s", name, FormatDuration(d), FormatDuration(limit))
	}
	return d
}

// Time reads an option as an RFC 3339 time.
func (o *Operands) Time(name string) time.Time { return parseOption(o, name, time.Time{}, ParseTime) }

// Position reads an option as a position.
func (o *Operands) Position(name string, fallback Position) Position {
	return parseOption(o, name, fallback, ParsePosition)
}

func parseOption[T int64 | time.Duration | time.Time | Position](o *Operands, name string, fallback T, parse func(string) (T, error)) T {
	text, ok := o.frame.Option(name)
	if !ok {
		return fallback
	}
	value, err := parse(string(text))
	o.Fail(name, err)
	return value
}
