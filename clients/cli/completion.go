package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

func completionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "completion <bash|zsh|fish>",
		Short: "Print a script with which a shell completes commands, flags and topics",
		Example: `  source <(imago completion bash)
  imago completion zsh > "${fpath[1]}/_imago"
  imago completion fish > ~/.config/fish/completions/imago.fish`,
		ValidArgs: []string{"bash", "zsh", "fish"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch root, out := cmd.Root(), cmd.OutOrStdout(); args[0] {
			case "bash":
				return root.GenBashCompletionV2(out, true)
			case "zsh":
				return root.GenZshCompletion(out)
			case "fish":
				return root.GenFishCompletion(out, true)
			}
			return usagef("the shell must be bash, zsh or fish")
		},
	}
}

func completeFolder(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return nil, cobra.ShellCompDirectiveFilterDirs
}

// completeTopic offers the broker's topics for a command's first argument.
func completeTopic(cmd *cobra.Command, args []string, prefix string) (names []string, directive cobra.ShellCompDirective) {
	directive = cobra.ShellCompDirectiveNoFileComp
	if len(args) > 0 {
		return nil, directive
	}
	// A person is waiting at the prompt, where an error has no place.
	ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
	defer cancel()
	client, err := dial(ctx, cmd)
	if err != nil {
		return nil, directive
	}
	defer client.Close()
	topics, _ := client.Topics(ctx)
	for _, topic := range topics {
		if strings.HasPrefix(topic.Name, prefix) {
			names = append(names, topic.Name)
		}
	}
	return names, directive
}
