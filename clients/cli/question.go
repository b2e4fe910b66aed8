package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/imagomq/imago/clients/imago"
)

// withQuestion is withRequest for a command that asks first at a terminal.
func withQuestion(cmd *cobra.Command, question func(args []string) string, run clientRun) *cobra.Command {
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask, even at a terminal")
	return withClient(cmd, func(ctx context.Context, cmd *cobra.Command, client *imago.Client, args []string) error {
		if !*yes && isTerminal(os.Stdin) && isTerminal(os.Stderr) {
			fmt.Fprint(cmd.ErrOrStderr(), question(args), " [y/N] ")
			answer, _ := interruptible(ctx, func() (string, error) { return bufio.NewReader(os.Stdin).ReadString('\n') })
			if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
				return errors.New("nothing was changed")
			}
		}
		ctx, cancel := withTimeout(ctx, cmd)
		defer cancel()
		return run(ctx, cmd, client, args)
	})
}
