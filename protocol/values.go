package protocol

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	str2duration "github.com/xhit/go-str2duration/v2"
)

// ParseDuration reads a duration that is not negative and has a unit, from ns to d and w.
func ParseDuration(text string) (time.Duration, error) {
	d, err := str2duration.ParseDuration(strings.ToLower(text))
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%s is not a duration with a unit, such as 250ms, 30m or 7d", Excerpt(text))
	}
	return d, nil
}

// FormatDuration writes a duration as ParseDuration reads it.
func FormatDuration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < day:
		return strings.Replace(str2duration.String(d), "µ", "u", 1)
	case d%day == 0:
		return fmt.Sprintf("%dd", d/day)
	default:
		return fmt.Sprintf("%dd%s", d/day, FormatDuration(d%day))
	}
}

// ParseSize reads a count of bytes, with or without a unit.
func ParseSize(text string) (int64, error) {
	size, err := humanize.ParseBytes(text)
	// The library drops commas, which would turn 1,5GiB into 15.
	if err != nil || size > math.MaxInt64 || strings.Contains(text, ",") {
		return 0, fmt.Errorf("%s is not a size, such as 4096, 64KiB or 1.5GB", Excerpt(text))
	}
	return int64(size), nil
}

// ParseTime reads an RFC 3339 time.
func ParseTime(text string) (time.Time, error) {
	t, err := time.Parse(time.RFC3339Nano, strings.ToUpper(text))
	if err != nil {
		return t, fmt.Errorf("%s is not an RFC 3339 time, such as 2027-01-02T08:00:00Z", Excerpt(text))
	}
	return t, nil
}

// Position is a place to start reading. The zero value is First.
type Position struct {
	Kind   PositionKind
	Offset uint64        // for AtOffset
	Time   time.Time     // for AtTime
	Ago    time.Duration // for AtAgo
}

// PositionKind says how a Position is given.
type PositionKind uint8

// The kinds of position.
const (
	First    PositionKind = iota // the oldest message kept
	Last                         // after the newest message
	AtOffset                     // an offset
	AtTime                       // the first message stored at or after a time
	AtAgo                        // the same, for a time counted back from the broker's now
)

// defaultAgo is how far back the word "time" alone reaches.
const defaultAgo = 30 * time.Minute

// ParsePosition reads first, last, an offset, a time, a duration (that long ago), or the word time.
func ParsePosition(text string) (Position, error) {
	switch strings.ToLower(text) {
	case "first":
		return Position{Kind: First}, nil
	case "last":
		return Position{Kind: Last}, nil
	case "time":
		return Position{Kind: AtAgo, Ago: defaultAgo}, nil
	}
	if offset, ok := parseUint([]byte(text)); ok {
		return Position{Kind: AtOffset, Offset: offset}, nil
	}
	if t, err := ParseTime(text); err == nil {
		return Position{Kind: AtTime, Time: t}, nil
	}
	if ago, err := ParseDuration(text); err == nil {
		return Position{Kind: AtAgo, Ago: ago}, nil
	}
	return Position{}, fmt.Errorf("%s is not first, last, an offset, an RFC 3339 time or a duration such as 30m", Excerpt(text))
}

func (p Position) String() string {
	switch p.Kind {
	case Last:
		return "last"
	case AtOffset:
		return strconv.FormatUint(p.Offset, 10)
	case AtTime:
		return p.Time.UTC().Format(time.RFC3339Nano)
	case AtAgo:
		return FormatDuration(p.Ago)
	default:
		return "first"
	}
}

// When gives the time that an AtTime or AtAgo position stands for.
func (p Position) When(now time.Time) time.Time {
	if p.Kind == AtAgo {
		return now.Add(-p.Ago)
	}
	return p.Time
}
