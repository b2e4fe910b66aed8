package conf

import (
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/imagomq/imago/protocol"
)

// setter stores a value from a file, a variable or a flag. Only one that parses may show the value
// in its error, and secrets are never parsed.
type setter func(value any) error

func parsed[T any](into *T, parse func(string) (T, error)) setter {
	return func(value any) error {
		s, err := scalar(value)
		if err == nil {
			*into, err = parse(s)
		}
		return err
	}
}

func scalar(value any) (string, error) {
	switch value := value.(type) {
	case tree, []any, map[any]any, nil:
		return "", errors.New("it takes a single value, not a list or a section")
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64), nil
	default:
		return fmt.Sprint(value), nil
	}
}

func text(into *string) setter {
	return parsed(into, func(s string) (string, error) { return s, nil })
}

func word(into *string) setter {
	return parsed(into, func(s string) (string, error) { return strings.ToLower(s), nil })
}

func size(into *int64) setter { return parsed(into, protocol.ParseSize) }

func duration[T time.Duration | protocol.Duration](into *T) setter {
	return parsed(into, func(s string) (T, error) {
		d, err := protocol.ParseDuration(s)
		return T(d), err
	})
}

func number(into *int) setter {
	return parsed(into, func(s string) (int, error) {
		n, err := strconv.ParseUint(strings.TrimSuffix(s, ".0"), 10, 31)
		if err != nil {
			return 0, fmt.Errorf("%s is not a whole number from 0 to 2147483647", protocol.Excerpt(s))
		}
		return int(n), nil
	})
}

// list takes a list, or one text with commas, which is all that a variable can hold.
func list(into *[]string) setter {
	return func(value any) error {
		items, isList := value.([]any)
		if !isList {
			items = []any{value}
		}
		for _, item := range items {
			s, err := scalar(item)
			if err != nil {
				return errors.New("it takes a list of plain values")
			}
			for part := range strings.SplitSeq(s, ",") {
				*into = append(*into, strings.TrimSpace(part))
			}
		}
		return nil
	}
}

func parseBool(s string) (bool, error) {
	switch strings.ToLower(s) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", Off, "0":
		return false, nil
	}
	return false, fmt.Errorf("%s is not true or false", protocol.Excerpt(s))
}

func parseAddressOrOff(s string) (string, error) {
	if strings.EqualFold(s, Off) {
		return Off, nil
	}
	return s, nil
}

func parseLogLevel(s string) (level slog.Level, err error) {
	if level.UnmarshalText([]byte(s)) != nil {
		return 0, fmt.Errorf("%s is not debug, info, warn or error", protocol.Excerpt(s))
	}
	return level, nil
}

func parseReplicaReads(s string) (int64, error) {
	if strings.EqualFold(s, Off) {
		return 0, nil
	}
	if digits, ok := strings.CutSuffix(s, "%"); ok {
		if percent, err := strconv.ParseFloat(strings.TrimSpace(digits), 64); err == nil && percent > 0 && percent <= 100 {
			return percentOfMemory(percent), nil
		}
	} else if bytes, err := protocol.ParseSize(s); err == nil && bytes > 0 {
		return bytes, nil
	}
	return 0, fmt.Errorf("%s is not a share of memory such as 40%%, a size above 0 such as 8GiB, or off", protocol.Excerpt(s))
}
