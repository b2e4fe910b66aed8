package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/imagomq/imago/protocol"
)

// table aligns rows in columns. Whatever a cell holds, it stays in its place and cannot drive a terminal.
type table struct{ out *tabwriter.Writer }

func (t table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = printable(fmt.Sprint(cell))
	}
	fmt.Fprintln(t.out, strings.Join(texts, "\t"))
}

func printTable(cmd *cobra.Command, fill func(table)) error {
	t := table{tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)}
	fill(t)
	return t.out.Flush()
}

// withJSON adds the --json flag that printReport obeys.
func withJSON(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Bool("json", false, "print JSON")
	return cmd
}

// printReport prints the value under --json, and otherwise the table.
func printReport[T any](cmd *cobra.Command, value T, fill func(table)) error {
	if wanted, _ := cmd.Flags().GetBool("json"); !wanted {
		return printTable(cmd, fill)
	}
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// printable returns text as it is, or else quoted with Go's escapes.
func printable(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return text
	}
	return strconv.Quote(text)
}

func showSize[T int64 | uint64](size T) string { return humanize.IBytes(uint64(max(size, 0))) }

func showTime(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.UTC().Format(protocol.TimeLayout)
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }
