package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/protocol"
)

const defaultServer = "127.0.0.1:4272"

// clientRun is the work of a command that talks to a broker.
type clientRun func(ctx context.Context, cmd *cobra.Command, client *imago.Client, args []string) error

// withClient gives a command the client flags, and runs it with a client for as long as it takes.
func withClient(cmd *cobra.Command, run clientRun) *cobra.Command {
	flags := cmd.Flags()
	flags.String("server", "", "brokers to try, as `HOST:PORT[,...]` (IMAGO_SERVER; default "+defaultServer+")")
	flags.String("user", "", "log in as `NAME`, with the password in IMAGO_PASSWORD (IMAGO_USER)")
	flags.Bool("tls", false, "connect over TLS (IMAGO_TLS)")
	flags.String("tls-ca", "", "connect over TLS, trusting the authorities in the PEM `FILE` (IMAGO_TLS_CA)")
	flags.Var(parsedFlag(new(time.Duration), "30s", parsePeriod), "timeout", "give up on a request after this `DURATION`")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, err := dial(cmd.Context(), cmd)
		if err != nil {
			return err
		}
		defer client.Close()
		return run(cmd.Context(), cmd, client, args)
	}
	return cmd
}

// withRequest is withClient for a command that must be over within --timeout.
func withRequest(cmd *cobra.Command, run clientRun) *cobra.Command {
	return withClient(cmd, func(ctx context.Context, cmd *cobra.Command, client *imago.Client, args []string) error {
		ctx, cancel := withTimeout(ctx, cmd)
		defer cancel()
		return run(ctx, cmd, client, args)
	})
}

func withTimeout(ctx context.Context, cmd *cobra.Command) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, timeoutOf(cmd))
}

func timeoutOf(cmd *cobra.Command) time.Duration {
	timeout, _ := protocol.ParseDuration(cmd.Flag("timeout").Value.String()) // checked when it was set
	return timeout
}

// clientSetting is the value of a client flag, or else of its IMAGO_* variable.
func clientSetting(cmd *cobra.Command, name string) string {
	if flag := cmd.Flag(name); flag.Changed {
		return flag.Value.String()
	}
	return os.Getenv("IMAGO_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_")))
}

// dial connects as the client flags say.
func dial(ctx context.Context, cmd *cobra.Command) (*imago.Client, error) {
	options := []imago.Option{imago.WithTimeout(timeoutOf(cmd))}
	if user := clientSetting(cmd, "user"); user != "" {
		password, ok := os.LookupEnv("IMAGO_PASSWORD")
		if !ok {
			return nil, usagef("put the password of the user %s in IMAGO_PASSWORD", protocol.Excerpt(user))
		}
		options = append(options, imago.WithUser(user, password))
	}
	if config, err := tlsConfig(cmd); err != nil {
		return nil, err
	} else if config != nil {
		options = append(options, imago.WithTLS(config))
	}
	ctx, cancel := withTimeout(ctx, cmd)
	defer cancel()
	return imago.Dial(ctx, cmp.Or(clientSetting(cmd, "server"), defaultServer), options...)
}

// tlsConfig returns nil for plain TCP.
func tlsConfig(cmd *cobra.Command) (*tls.Config, error) {
	enabled, err := strconv.ParseBool(cmp.Or(clientSetting(cmd, "tls"), "false"))
	path := clientSetting(cmd, "tls-ca")
	switch {
	case err != nil:
		return nil, usagef("IMAGO_TLS must be true or false")
	case path == "" && enabled:
		return new(tls.Config), nil
	case path == "":
		return nil, nil
	}
	pem, err := os.ReadFile(path)
	if err != nil {
		return nil, usagef("--tls-ca: %w", err)
	}
	authorities := x509.NewCertPool()
	if !authorities.AppendCertsFromPEM(pem) {
		return nil, usagef("--tls-ca: %s holds no PEM certificate", path)
	}
	return &tls.Config{RootCAs: authorities}, nil
}
