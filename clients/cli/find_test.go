package cli

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/imagomq/imago/clients/imago"
)

func TestAMessageCannotBreakATableOrDriveATerminal(t *testing.T) {
	for payload, want := range map[string]string{
		"plain 日本語":               "plain 日本語",
		"a\tb\n\x1b[2J\xff\u202e": `"a\tb\n\x1b[2J\xff\u202e"`,
		strings.Repeat("é", 81):   strings.Repeat("é", 80) + "...",
	} {
		var out strings.Builder
		cmd := new(cobra.Command)
		cmd.SetOut(&out)
		records := []imago.Record{{Message: imago.Message{Payload: []byte(payload)}}}
		err := printTable(cmd, func(t table) { listRecords(t, records) })
		if got := out.String(); err != nil || strings.Count(got, "\n") != 2 || !strings.HasSuffix(got, "  "+want+"\n") {
			t.Errorf("%q is shown as %q: %v", payload, got, err)
		}
	}
}
