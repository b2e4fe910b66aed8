package node

import (
	"io"
	"net/http"

	"github.com/imagomq/imago/clients/console"
	"github.com/imagomq/imago/protocol"
)

// route is a row of the table of HTTP routes. All take GET and HEAD alone.
type route struct {
	pattern string
	// right is checked on the pattern's {topic}, if it has one. A route that needs none tells nothing
	// but whether the broker is well, so it also answers under any host name.
	right protocol.Right
	serve func(http.ResponseWriter, visit)
}

func (w *web) routes() []route {
	routes := []route{
		{"/healthz", protocol.RightNone, healthz},
		{"/readyz", protocol.RightNone, w.readyz},
		{"/metrics", protocol.RightAny, w.inTurn(w.metrics)},
		{"/debug/pprof/{profile...}", protocol.RightAdmin, w.profile},
		{"/{$}", protocol.RightAny, consoleFile},
		{"/assets/{file}", protocol.RightAny, consoleFile},
		{"/api/broker", protocol.RightAny, w.inTurn(w.pulse)},
	}
	for _, q := range queries {
		routes = append(routes, route{q.pattern, q.verb.Right, w.inTurn(w.answer(q))})
	}
	return routes
}

func consoleFile(out http.ResponseWriter, v visit) {
	http.FileServerFS(console.Files).ServeHTTP(out, v.Request)
}

func healthz(out http.ResponseWriter, _ visit) { _, _ = io.WriteString(out, "ok\n") }

// readyz keeps the cause, which may name files and brokers, for those who log in.
func (w *web) readyz(out http.ResponseWriter, v visit) {
	if w.node.ready() != nil {
		http.Error(out, "not ready; the console and the broker's log say why", http.StatusServiceUnavailable)
		return
	}
	healthz(out, v)
}

// ready says why the broker cannot store messages now, if it cannot.
func (n *Node) ready() error {
	if err := n.broker.Store().Stats().Refusal; err != nil {
		return err
	}
	if n.cluster != nil {
		return n.cluster.Ready()
	}
	_, err := n.broker.Term()
	return err
}
