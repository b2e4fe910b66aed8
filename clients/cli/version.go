package cli

import (
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

func versionCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use:     "version",
		Short:   "Print this program's version",
		Example: "  imago version\n  imago version --json",
		RunE: func(cmd *cobra.Command, _ []string) error {
			version, platform := cmd.Root().Version, runtime.GOOS+"/"+runtime.GOARCH
			report := map[string]string{"version": version, "go": runtime.Version(), "platform": platform}
			return printReport(cmd, report, func(t table) { t.row("imago " + version + " " + runtime.Version() + " " + platform) })
		},
	})
}

// resolveVersion prefers the linker's version, and then the one that the go command recorded.
func resolveVersion(linked string) string {
	if linked != "" {
		return linked
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
