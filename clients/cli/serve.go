package cli

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/imagomq/imago/cluster/node"
	"github.com/imagomq/imago/conf"
)

// drainTimeout has room for a planned handover, which lasts at most a lease.
const drainTimeout = time.Minute

func serveCommand() *cobra.Command {
	var path string
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a broker",
		Long: `Run a broker. It needs no configuration; flags beat IMAGO_* variables, which beat the file.

It logs to standard error, and prints one line to standard output once it takes requests. SIGTERM or
Ctrl-C drains it, and SIGHUP reloads the configuration.`,
		Example: `  imago serve
  imago serve --config /etc/imago/imago.yaml
  imago serve --data /tmp/scratch --listen 127.0.0.1:0 --http off`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return serve(cmd, func() (conf.Config, error) { return conf.Load(path, cmd.Flags()) })
		},
	}
	defaults, flags := conf.Default(), cmd.Flags()
	flags.Var(textFlag(&path), "config", "read this YAML, TOML or JSON `FILE`")
	flags.String("data", defaults.Data, "keep the messages in this `DIR`")
	flags.String("listen", defaults.Listen, "take clients at this `HOST:PORT`; port 0 picks a free one")
	flags.String("advertise", "", "give clients and other brokers this `HOST:PORT`")
	flags.String("http", defaults.HTTP, "serve HTTP at this `HOST:PORT`, or off")
	flags.String("log-level", "info", "log at this `LEVEL` and above: debug, info, warn or error")
	return cmd
}

func serve(cmd *cobra.Command, load func() (conf.Config, error)) error {
	config, err := load()
	if err != nil {
		return usageError{err}
	}
	signal.Ignore(syscall.SIGPIPE) // a broker outlives the reader of its log
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	ctx := cmd.Context()
	log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: config.LogLevel}))
	broker, err := node.Start(ctx, config, node.Options{Version: cmd.Root().Version, Logger: log, Reload: load})
	if err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "imago ready listen=%s http=%s\n", broker.ListenAddr(), broker.HTTPAddr())
	for ctx.Err() == nil {
		select {
		case <-hangups:
			_, _ = broker.Reload(ctx) // which logs its outcome
		case <-ctx.Done():
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	return broker.Shutdown(ctx)
}
