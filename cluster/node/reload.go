package node

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/protocol"
)

// Reload reads the configuration again and puts into effect what can change while the node runs. A
// configuration that is refused changes nothing.
func (n *Node) Reload(ctx context.Context) (protocol.ReloadReport, error) {
	n.reloadMu.Lock()
	defer n.reloadMu.Unlock()
	report, err := n.reload(ctx)
	if err != nil {
		n.logger.Error("the reload failed", "error", err)
		return report, err
	}
	n.logger.Info("reloaded the configuration", "changed", report.Changed, "needs_restart", report.NeedsRestart)
	return report, nil
}

func (n *Node) reload(ctx context.Context) (protocol.ReloadReport, error) {
	report := protocol.ReloadReport{Changed: []string{}, NeedsRestart: []string{}}
	if n.options.Reload == nil {
		return report, errors.New("this broker has no configuration to read again")
	}
	next, err := n.options.Reload()
	var certificate *identity
	if err == nil {
		report.NeedsRestart = keepFixed(n.config, &next)
		// What stays as it was must still agree with the rest: no users, say, on an open address.
		err = errors.Join(next.Check(), n.checkTopics(next))
	}
	if err == nil {
		certificate, err = loadIdentity(next.TLS)
	}
	if err != nil {
		return report, fmt.Errorf("nothing was changed: %w", err)
	}

	topics, err := n.reloadTopics(ctx, next)
	if err != nil {
		return report, err
	}
	report.Changed = changes(n.config, next)
	if certificate != nil && !certificate.equal(n.tls.current.Swap(certificate)) {
		report.Changed = append(report.Changed, "tls")
	}
	n.broker.Configure(engineSettings(next))
	n.broker.Store().SetSyncPolicy(syncPolicy(next))
	n.server.SetLimits(serverLimits(next))
	n.config = next
	for _, name := range topics {
		report.Changed = append(report.Changed, "topics: "+name)
	}
	return report, nil
}

// reloadTopics is the one step that can fail after the checks, by the disk or the registry, so it
// comes first. It goes on if the client who asked goes away.
func (n *Node) reloadTopics(ctx context.Context, next conf.Config) (changed []string, err error) {
	const patience = time.Minute
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	before := *n.broker.Settings()
	roomy := before
	roomy.MaxPartitions = max(before.MaxPartitions, next.Limits.MaxPartitions)
	n.broker.Configure(roomy)
	if changed, err = n.applyTopics(ctx, next); err == nil {
		return changed, nil
	}
	n.broker.Configure(before)
	outcome := "nothing was changed"
	if len(changed) > 0 {
		outcome += " but the topics " + strings.Join(changed, ", ")
	}
	return nil, protocol.AsError(err, protocol.Storage).Code.Errorf("%s: %v", outcome, err)
}

// keepFixed undoes in next the changes that need a restart, and names them.
func keepFixed(now conf.Config, next *conf.Config) []string {
	fixed := []string{}
	keep := func(key string, differs bool, undo func()) {
		if differs {
			fixed = append(fixed, key)
			undo()
		}
	}
	keep("listen", next.Listen != now.Listen, func() { next.Listen = now.Listen })
	keep("advertise", next.Advertise != now.Advertise, func() { next.Advertise = now.Advertise })
	keep("http", next.HTTP != now.HTTP, func() { next.HTTP = now.HTTP })
	keep("http_hosts", !slices.Equal(next.HTTPHosts, now.HTTPHosts), func() { next.HTTPHosts = now.HTTPHosts })
	keep("data", next.Data != now.Data, func() { next.Data = now.Data })
	keep("log_level", next.LogLevel != now.LogLevel, func() { next.LogLevel = now.LogLevel })
	keep("tls", (next.TLS.Cert == "") != (now.TLS.Cert == ""), func() { next.TLS = now.TLS })
	keep("cluster", !reflect.DeepEqual(next.Cluster, now.Cluster), func() { next.Cluster = now.Cluster })
	return fixed
}

// changes names what differs, but for certificates and the settings of named topics.
func changes(now, next conf.Config) []string {
	changed := []string{}
	note := func(key string, differs bool) {
		if differs {
			changed = append(changed, key)
		}
	}
	note("sync", next.Sync != now.Sync)
	note("limits", next.Limits != now.Limits)
	note("users", !reflect.DeepEqual(next.Users, now.Users))
	note("allow_anonymous", next.AllowAnonymous != now.AllowAnonymous)
	note("topics: *", !reflect.DeepEqual(engineSettings(next).NewTopics, engineSettings(now).NewTopics))
	for _, topic := range now.Topics {
		listed := slices.ContainsFunc(next.Topics, func(t conf.Topic) bool { return t.Name == topic.Name })
		note("topics: "+topic.Name+" is no longer listed, and keeps its messages and settings", !listed && topic.Name != conf.AnyTopic)
	}
	return changed
}
