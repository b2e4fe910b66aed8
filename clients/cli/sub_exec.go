package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"github.com/imagomq/imago/clients/imago"
)

// execute runs a command on a message. Nothing of the message becomes part of the command's text.
func execute(command string, r *imago.Record) error {
	run := exec.CommandContext(context.Background(), "/bin/sh", "-c", command) // a signal lets it finish
	run.Stdin, run.Stdout, run.Stderr, run.Env = bytes.NewReader(r.Payload), os.Stdout, os.Stderr, os.Environ()
	for name, value := range map[string]string{
		"TOPIC": r.Topic, "PARTITION": strconv.Itoa(r.Partition), "OFFSET": strconv.FormatUint(r.Offset, 10),
		"KEY": string(r.Key), "TAG": string(r.Tag), "ID": r.ID(),
	} {
		if strings.ContainsRune(value, 0) { // which no variable can hold
			value = strconv.Quote(value)
		}
		run.Env = append(run.Env, "IMAGO_MSG_"+name+"="+value)
	}
	if err := run.Run(); err != nil {
		return fmt.Errorf("the command failed on offset %d of partition %d: %w", r.Offset, r.Partition, err)
	}
	return nil
}

// execute answers a message by the command's exit status. A command that could not run, or that was
// stopped from outside, says nothing about its message.
func (g *groupReader) execute(ctx context.Context, d *imago.Delivery) error {
	const cannotRun, notFound = 126, 127
	err, place := execute(g.format.exec, &d.Record), [2]uint64{uint64(d.Partition), d.Offset}
	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case err == nil:
		d.Ack()
		delete(g.failed, place)
	case ctx.Err() != nil:
		return ctx.Err()
	case !exited || exit.ExitCode() == cannotRun || exit.ExitCode() == notFound:
		return err
	default:
		d.Nak()
		notef(g.cmd, "%v (attempt %d)", err, d.Attempt)
		if g.drain || g.count > 0 {
			g.failed[place] = true
		}
	}
	return nil
}
