package imago_test

import (
	"log/slog"
	"os"
	"testing"

	"github.com/imagomq/imago/cluster/node"
	"github.com/imagomq/imago/conf"
)

// TestMain runs a broker for the examples, which have no testing.T to start one with.
func TestMain(m *testing.M) {
	data, err := os.MkdirTemp("", "imago-examples")
	check(err)
	defer os.RemoveAll(data)
	config := conf.Default()
	config.Listen, config.HTTP, config.Data = "127.0.0.1:0", conf.Off, data
	broker, err := node.Start(ctx, config, node.Options{Logger: slog.New(slog.DiscardHandler)})
	check(err)
	check(os.Setenv("IMAGO_SERVER", broker.ListenAddr()))
	m.Run()
	check(broker.Shutdown(ctx))
}
