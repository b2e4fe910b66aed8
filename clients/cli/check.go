package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/imagomq/imago/engine/disk"
	"github.com/imagomq/imago/engine/log"
)

func checkCommand() *cobra.Command {
	return withJSON(&cobra.Command{
		Use:   "check <dir>",
		Short: "Verify a data folder or a backup",
		Long: `Verify every stored byte of a data folder, and say exactly what is damaged. Nothing is
changed, and the broker may be running.

The exit code is 1 if there is damage. What a start puts right with no loss, such as a
write that a crash left unfinished, is listed as harmless.`,
		Example: `  imago check data
  imago check /backups/monday --json`,
		RunE: runCheck,
	})
}

func runCheck(cmd *cobra.Command, args []string) error {
	dir, bar := args[0], newByteProgress("checking")
	report, err := interruptible(cmd.Context(), func() (log.Report, error) {
		return log.Check(disk.ReadOnlyOS(dir), func(done, total int64) {
			if total > 0 {
				bar.ChangeMax64(total)
				_ = bar.Set64(done) // progress that cannot be shown is no reason to stop
			}
		})
	})
	if _ = bar.Clear(); err != nil {
		return fmt.Errorf("checking %s: %w", dir, err)
	}
	err = printReport(cmd, report, func(t table) {
		for _, finding := range report.Findings {
			t.row(map[bool]string{true: "DAMAGE", false: "harmless"}[finding.Damage], finding)
		}
		t.row(fmt.Sprintf("logs: %d, segments: %d (%s), sound messages: %d", report.Logs, report.Segments, showSize(report.Bytes), report.Messages))
	})
	if err == nil && report.Damaged() {
		err = fmt.Errorf("%s is damaged; the messages that are not listed can still be read", dir)
	}
	return err
}
