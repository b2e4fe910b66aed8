package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/imagomq/imago/protocol"
)

// describeOperands has a command's operands checked and completed as its usage line names them:
// <required>, [optional] or <one or more>...
func describeOperands(cmd *cobra.Command) {
	names := strings.Fields(cmd.Use)[1:]
	first := strings.Trim(cmp.Or(names...), "<>[]")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		tooMany := len(args) > len(names) && !strings.HasSuffix(cmd.Use, "...")
		if tooMany || len(args) < strings.Count(cmd.Use, "<") {
			advice := ""
			if tooMany && len(names) > 0 {
				advice = ", with quotes around text that has spaces"
			}
			return fmt.Errorf("write it as %s%s", cmd.UseLine(), advice)
		}
		if first == "topic" && len(args) > 0 {
			return protocol.CheckTopic(args[0])
		}
		return nil
	}
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = map[string]cobra.CompletionFunc{"topic": completeTopic, "dir": completeFolder}[first]
	}
}
