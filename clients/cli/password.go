package cli

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/crypto/bcrypt"
	"golang.org/x/term"
)

func hashPasswordCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "hash-password",
		Short: "Make a password_hash for the configuration",
		Long:  "Make a password_hash for the configuration. It asks for the password, or reads one line of standard input.",
		Example: `  imago hash-password
  imago hash-password < password.txt`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			password, err := readPassword(cmd)
			if err != nil {
				return err
			}
			if len(password) == 0 || len(password) > 72 || bytes.ContainsAny(password, "\r\n") {
				return usagef("a password is one line of 1 to 72 bytes")
			}
			hash, err := bcrypt.GenerateFromPassword(password, bcrypt.DefaultCost)
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), string(hash))
			}
			return err
		},
	}
}

func readPassword(cmd *cobra.Command) ([]byte, error) {
	if !isTerminal(os.Stdin) {
		text, err := interruptible(cmd.Context(), func() ([]byte, error) { return io.ReadAll(io.LimitReader(cmd.InOrStdin(), 1024)) })
		return bytes.TrimRight(bytes.TrimPrefix(text, []byte("\uFEFF")), "\r\n"), err
	}
	terminal := int(os.Stdin.Fd())
	state, err := term.GetState(terminal)
	if err != nil {
		return nil, err
	}
	defer term.Restore(terminal, state) //nolint:errcheck // after Ctrl-C, there is nothing more to try
	var typed [2][]byte
	for i, prompt := range []string{"Password: ", "Again: "} {
		fmt.Fprint(cmd.ErrOrStderr(), prompt)
		typed[i], err = interruptible(cmd.Context(), func() ([]byte, error) { return term.ReadPassword(terminal) })
		if fmt.Fprintln(cmd.ErrOrStderr()); err != nil {
			return nil, err
		}
	}
	if !bytes.Equal(typed[0], typed[1]) {
		return nil, usagef("the passwords differ")
	}
	return typed[0], nil
}
