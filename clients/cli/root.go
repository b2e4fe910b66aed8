// Package cli is the imago command. It owns flags, output and exit codes, and may import any other
// part of imago. Each command has a file of its own.
package cli

import (
	"cmp"
	"context"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// Main runs the command in os.Args and returns its exit code. The version may be "".
func Main(version string) int {
	// The first signal asks a command to finish, and the second ends the process.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	root, ran := rootCommand(version), false
	visit(root, func(cmd *cobra.Command) {
		if run := cmd.RunE; run != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				ran = true
				return run(cmd, args)
			}
		}
	})
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !ran {
		err = usageError{err}
	}
	return reportError(cmd, err)
}

func rootCommand(version string) *cobra.Command {
	root := &cobra.Command{
		Use:   "imago",
		Short: "A persistent message broker",
		Long:  "imago is a persistent message broker: what it acknowledges is on disk.\n\n" + exitCodeHelp,
		Example: `  imago serve
  imago pub orders "first order"
  imago sub orders --drain`,
		Version:       resolveVersion(version),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(serveCommand(), pubCommand(), subCommand(), findCommand(), topicCommand(), groupCommand(),
		statsCommand(), clusterCommand(), reloadCommand(), hashPasswordCommand(), checkCommand(), backupCommand(),
		archiveCommand(), benchCommand(), versionCommand(), completionCommand())
	visit(root, func(cmd *cobra.Command) {
		if !cmd.HasSubCommands() {
			describeOperands(cmd)
		} else if cmd != root {
			// Otherwise a misspelt subcommand would print the help and exit 0.
			cmd.Args, cmd.RunE = cobra.ArbitraryArgs, needSubcommand
			cmd.Example = cmp.Or(cmd.Example, cmd.Commands()[0].Example)
		}
	})
	return root
}

func needSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	}
	var names []string
	for _, child := range cmd.Commands() {
		names = append(names, child.Name())
	}
	return usagef("there is no command %q in %s, which has %s", args[0], cmd.CommandPath(), strings.Join(names, ", "))
}

func visit(cmd *cobra.Command, each func(*cobra.Command)) {
	each(cmd)
	for _, child := range cmd.Commands() {
		visit(child, each)
	}
}

// interruptible runs a read that no context can end, such as one of standard input. If the context
// ends first, the read is left for the exit of the process to end.
func interruptible[T any](ctx context.Context, read func() (T, error)) (T, error) {
	var value, none T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
