package cli

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"github.com/imagomq/imago/protocol"
)

// flagValue is a flag that is checked as it is parsed, before anything is sent.
type flagValue[T any] struct {
	into  *T
	text  string
	parse func(string) (T, error)
}

// parsedFlag makes a flag's value. The help shows the text given as its default.
func parsedFlag[T any](into *T, text string, parse func(string) (T, error)) pflag.Value {
	return &flagValue[T]{into, text, parse}
}

func (f *flagValue[T]) String() string { return f.text }
func (f *flagValue[T]) Type() string   { return "value" }

func (f *flagValue[T]) Set(text string) (err error) {
	f.text = text
	*f.into, err = f.parse(text)
	return err
}

// textFlag refuses an empty value, which an unset shell variable would slip in unseen.
func textFlag[T string | []byte](into *T) pflag.Value {
	return parsedFlag(into, "", func(text string) (T, error) {
		if text == "" {
			return T(text), errors.New("it cannot be empty")
		}
		return T(text), nil
	})
}

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		return 0, errors.New("it must be a whole number above 0")
	}
	return n, nil
}

func parseCountUpTo(most int) func(string) (int, error) {
	return func(text string) (int, error) {
		n, err := parseCount(text)
		if n > most {
			return 0, fmt.Errorf("it must be at most %d", most)
		}
		return n, err
	}
}

// parseNumber reads the number of a partition or a broker.
func parseNumber(text string) (*int, error) {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return nil, errors.New("it must be a whole number, from 0")
	}
	return new(int(n)), nil
}

func parsePeriod(text string) (time.Duration, error) {
	period, err := protocol.ParseDuration(text)
	if err == nil && period == 0 {
		err = errors.New("it must be above 0")
	}
	return period, err
}

// parseMoment reads a time, or a duration as that long ago.
func parseMoment(text string) (time.Time, error) {
	if ago, err := protocol.ParseDuration(text); err == nil {
		return time.Now().Add(-ago), nil
	}
	t, err := protocol.ParseTime(text)
	if err != nil {
		return t, fmt.Errorf("%w, or a duration such as 30m", err)
	}
	return t, nil
}
