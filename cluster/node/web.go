package node

import (
	"context"

	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/engine"
)

// web is the node's HTTP side.
type web struct{ node *Node }

func newWeb(n *Node) *web { return &web{node: n} }

// instrument is called before the engine opens.
func (*web) instrument(*engine.Options) {}

// start is called last, once clients are served.
func (*web) start(context.Context) error { return nil }

// HTTPAddr is the address of the console and the metrics, or "off".
func (n *Node) HTTPAddr() string { return conf.Off }
