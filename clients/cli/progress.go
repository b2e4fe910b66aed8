package cli

import (
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
)

// newProgress counts on standard error, if wanted and that is a terminal.
func newProgress(what string, wanted bool, more ...progressbar.Option) *progressbar.ProgressBar {
	return progressbar.NewOptions64(-1, append(more,
		progressbar.OptionSetVisibility(wanted && isTerminal(os.Stderr)),
		progressbar.OptionSetWriter(os.Stderr),
		progressbar.OptionSetDescription(what),
		progressbar.OptionShowCount(),
		progressbar.OptionSetSpinnerChangeInterval(0),
		progressbar.OptionThrottle(200*time.Millisecond),
		progressbar.OptionClearOnFinish())...)
}

// newByteProgress is newProgress for a count of bytes.
func newByteProgress(what string) *progressbar.ProgressBar {
	return newProgress(what, true, progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true))
}
