// Command bench measures imago beside NATS JetStream and Redis Streams, each a real process on
// loopback, and prints every figure against its target. It needs nats-server, redis-server and
// ZooKeeper, which make bench installs.
//
// It is a module of its own, and may import any part of imago and the peers' clients. rows.go says
// what is compared; a row sets a [work] to be done by some [system]s.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
)

type options struct {
	rows, systems   []string
	runs            int
	span            time.Duration
	stored          uint64
	sweep           bool
	dir, profiles   string
	markdown, chart string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// Otherwise a closed output would end the process before it cleans up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	err := bench(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func bench(ctx context.Context, args []string, out, progress io.Writer) (err error) {
	o, err := parseOptions(args, progress)
	if err != nil {
		return err
	}
	rows, err := o.choose()
	if err != nil {
		return err
	}
	l, err := openLab(ctx, o, progress)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.close()) }()

	results := l.measure(ctx, rows)
	r := report{describe(o), rows, results}
	return errors.Join(r.writeText(out), save(o.markdown, r.markdown), save(o.chart, r.chart), results.failures(), ctx.Err())
}

func parseOptions(args []string, usage io.Writer) (o options, err error) {
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(usage)
	rows := flags.String("rows", "", "run only the rows with these `numbers`, such as 1,7,8")
	systems := flags.String("systems", "", "run only these `systems`, of "+strings.Join(families, ","))
	flags.IntVar(&o.runs, "runs", 5, "take the median of this many runs")
	flags.DurationVar(&o.span, "time", time.Second, "publish for this long in each run")
	stored := flags.String("stored", "10GB", "the `size` of the larger store in row 17; other large backlogs are shares of it")
	quick := flags.Bool("quick", false, "short for -runs 1 -time 400ms -stored 1GB")
	flags.BoolVar(&o.sweep, "sweep", false, "run imago alone, off the usual path, instead of the comparison")
	flags.StringVar(&o.dir, "dir", "/var/tmp", "keep the data under this `folder`, which must be on a real disk")
	flags.StringVar(&o.profiles, "profile", "", "write CPU profiles of imago's broker and client to this `folder`")
	flags.StringVar(&o.markdown, "markdown", "", "write the table as Markdown to this `file`")
	flags.StringVar(&o.chart, "svg", "", "write a chart to this `file`")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if *quick {
		// Parsed again, so that a flag that was given beats -quick.
		o.runs, o.span, *stored = 1, 400*time.Millisecond, "1GB"
		_ = flags.Parse(args)
	}
	comma := func(r rune) bool { return r == ',' || r == ' ' }
	o.rows, o.systems = strings.FieldsFunc(*rows, comma), strings.FieldsFunc(strings.ToLower(*systems), comma)
	o.stored, err = humanize.ParseBytes(*stored)
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("%q is not a flag; see -help", flags.Arg(0))
	case err != nil || o.stored < 1e6:
		return o, errors.New("-stored must be a size of at least 1MB")
	case o.runs < 1 || o.span < time.Millisecond:
		return o, errors.New("-runs must be at least 1, and -time at least 1ms")
	}
	for _, name := range o.systems {
		if !slices.Contains(families, name) {
			return o, fmt.Errorf("there is no system %q; choose from %s", name, strings.Join(families, ", "))
		}
	}
	return o, nil
}

func (o options) choose() ([]row, error) {
	rows := comparison(o.stored)
	if o.sweep {
		rows = sweep()
	}
	for _, number := range o.rows {
		if !slices.ContainsFunc(rows, func(r row) bool { return fmt.Sprint(r.number) == number }) {
			return nil, fmt.Errorf("there is no row %q; they go from 1 to %d", number, rows[len(rows)-1].number)
		}
	}
	return slices.DeleteFunc(rows, func(r row) bool {
		return len(o.rows) > 0 && !slices.Contains(o.rows, fmt.Sprint(r.number))
	}), nil
}

func save(path string, render func() string) error {
	if path == "" {
		return nil
	}
	return os.WriteFile(path, []byte(render()), 0o644)
}
