package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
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

// topicArgs takes a topic and then from least to most other arguments.
func topicArgs(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < 1+least || len(args) > 1+most {
			_, operands, _ := strings.Cut(cmd.Use, " ")
			return fmt.Errorf("write it as %s %s, with quotes around text that has spaces", cmd.CommandPath(), operands)
		}
		return protocol.CheckTopic(args[0])
	}
}
