package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/imagomq/imago/clients/imago"
)

// publishLines sends standard input on one goroutine and confirms it on another, so that a failure
// ends the run at once, even while the input is idle.
func publishLines(ctx context.Context, cmd *cobra.Command, producer *imago.Producer, m imago.Message, limit int) error {
	if isTerminal(os.Stdin) {
		notef(cmd, "type one message a line, and Ctrl-D to end")
	}
	progress := newProgress("lines stored", !isTerminal(os.Stdin))
	defer func() { _ = progress.Finish() }()

	lines := &lineSplitter{in: cmd.InOrStdin(), limit: limit, paused: make(chan struct{}, 1)}
	ended := make(chan error, 1)
	go func() {
		ended <- lines.each(func(line []byte) error {
			m.Payload = line
			return producer.Send(ctx, m, nil)
		})
	}()
	var stored int64
	for reading := true; reading; {
		var err error
		select {
		case <-lines.paused:
		case err = <-ended:
			reading = false
		case <-ctx.Done():
			err = ctx.Err()
		}
		sent := lines.sent.Load()
		failure := producer.Flush(context.WithoutCancel(ctx))
		if failure == nil {
			stored = sent
		}
		if failure != nil || errors.Is(err, context.Canceled) {
			return fmt.Errorf("%w\nthe first %d lines are stored, and some later ones may be", cmp.Or(failure, err), stored)
		}
		if err != nil {
			return fmt.Errorf("%w\nthe %d lines before it are stored", err, stored)
		}
		_ = progress.Set64(stored)
	}
	return nil
}

// lineSplitter splits its input at LF. It tells of its progress once for each read, not for each line.
type lineSplitter struct {
	in     io.Reader
	limit  int
	long   []byte
	count  int64
	sent   atomic.Int64  // count, as of the last read
	paused chan struct{} // signalled before each read
}

func (s *lineSplitter) Read(buf []byte) (int, error) {
	s.sent.Store(s.count)
	select {
	case s.paused <- struct{}{}:
	default:
	}
	return s.in.Read(buf)
}

// each gives every line to send, which must not keep it.
func (s *lineSplitter) each(send func(line []byte) error) error {
	defer func() { s.sent.Store(s.count) }()
	in := bufio.NewReaderSize(s, 256<<10)
	for last := false; !last; s.count++ {
		line, err := in.ReadSlice('\n')
		if err != nil {
			line, err = s.gather(in, line, err)
			last = errors.Is(err, io.EOF)
		}
		if err == nil {
			line = line[:len(line)-1]
		}
		switch {
		case len(line) > s.limit:
			return overLimit(fmt.Sprintf("line %d", s.count+1), s.limit)
		case last && len(line) == 0:
			return nil
		case last || err == nil:
			err = send(line)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", s.count+1, err)
		}
	}
	return nil
}

// gather reads the rest of a line that is longer than the buffer, but stops once it is over the limit.
func (s *lineSplitter) gather(in *bufio.Reader, part []byte, err error) ([]byte, error) {
	for s.long = append(s.long[:0], part...); errors.Is(err, bufio.ErrBufferFull) && len(s.long) <= s.limit; {
		part, err = in.ReadSlice('\n')
		s.long = append(s.long, part...)
	}
	return s.long, err
}
