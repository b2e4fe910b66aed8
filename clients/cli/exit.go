package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/protocol"
)

const (
	exitFailure     = 1
	exitUsage       = 2
	exitUnreachable = 3
	exitNotFound    = 4
	exitDenied      = 5
	exitInterrupted = 130
	exitBrokenPipe  = 141
)

const exitCodeHelp = `Exit codes:
  0    success
  1    any failure not listed here
  2    a mistake in the arguments or the configuration
  3    no broker could be reached, or none could serve the request in time
  4    the topic, partition or group does not exist
  5    the login failed, or the user lacks the right
  130  interrupted before the work was done
  141  the reader of standard output went away`

// usageError is a mistake in how the command was called.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// rewording puts the libraries' errors in a user's words, and cobra's suggestions on one line.
var rewording = strings.NewReplacer(context.Canceled.Error(), "interrupted", context.DeadlineExceeded.Error(), "timed out",
	"\n\nDid you mean this?\n\t", "; try ", "\n\t", " or ")

// reportError prints an error with what to do next, and returns the exit code.
func reportError(cmd *cobra.Command, err error) int {
	code, advice := classify(cmd, err)
	if code == 0 || code == exitBrokenPipe {
		return code
	}
	text := rewording.Replace(err.Error())
	for line := range strings.Lines(strings.TrimSpace(text)) {
		notef(cmd, "%s", strings.TrimSpace(line))
	}
	if advice != "" {
		notef(cmd, "%s", advice)
	}
	return code
}

func classify(cmd *cobra.Command, err error) (code int, advice string) {
	is := func(causes ...error) bool {
		return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
	}
	_, misused := errors.AsType[usageError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case err == nil:
		return 0, ""
	case misused, is(imago.ErrSyntax, imago.ErrBadName, imago.ErrBadFilter):
		return exitUsage, "see " + cmd.CommandPath() + " --help"
	case is(context.Canceled):
		return exitInterrupted, ""
	case untrusted:
		return exitUnreachable, "give the authority that signed the broker's certificate with --tls-ca"
	case plain:
		return exitUnreachable, "that server does not speak TLS; leave out --tls, --tls-ca, IMAGO_TLS and IMAGO_TLS_CA"
	case is(imago.ErrDenied):
		return exitDenied, "log in with --user and IMAGO_PASSWORD, as a user who has the right"
	case is(imago.ErrNoTopic):
		return exitNotFound, "imago topic list shows the topics"
	case is(imago.ErrNoPartition, imago.ErrNoGroup):
		return exitNotFound, ""
	case is(imago.ErrConnection):
		return exitUnreachable, "start a broker with imago serve, or name one with --server or IMAGO_SERVER"
	case is(imago.ErrUnavailable, protocol.NotMaster, context.DeadlineExceeded):
		return exitUnreachable, "try again, or allow longer with --timeout"
	case is(syscall.EPIPE):
		return exitBrokenPipe, ""
	}
	return exitFailure, ""
}

// notef writes a hint or an error to standard error.
func notef(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.ErrOrStderr(), "imago:", printable(fmt.Sprintf(format, args...)))
}
