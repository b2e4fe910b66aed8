package node

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/engine"
	"github.com/imagomq/imago/protocol"
)

// latency holds the only metrics that are kept between scrapes. The rest are read from the engine.
type latency struct{ publish, fsync prometheus.Histogram }

// instrument is called before the engine opens.
func (w *web) instrument(options *engine.Options) {
	if w.node.config.HTTP == conf.Off {
		return
	}
	histogram := func(name, help string) (prometheus.Histogram, func(time.Duration)) {
		h := prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(25e-6, 2, 20)})
		return h, func(d time.Duration) { h.Observe(d.Seconds()) }
	}
	w.latency.publish, options.OnPublish = histogram("imago_publish_seconds", "Time to answer the publishes that arrived together on a connection.")
	w.latency.fsync, options.Store.OnSync = histogram("imago_fsync_seconds", "Time to sync one round of writes.")
}

// bucket counts the observations of at most so many seconds.
type bucket struct {
	Seconds float64 `json:"le"`
	Count   uint64  `json:"count"`
}

// buckets lists a histogram for the console. The last bucket takes in all that lie beyond it.
func buckets(h prometheus.Histogram) []bucket {
	var m dto.Metric
	_ = h.Write(&m) // a histogram's cannot fail
	var all []bucket
	for _, b := range m.GetHistogram().GetBucket() {
		all = append(all, bucket{b.GetUpperBound(), b.GetCumulativeCount()})
	}
	all[len(all)-1].Count = m.GetHistogram().GetSampleCount()
	return all
}

// metrics describes this broker alone, and of its topics those that the visitor may list.
func (w *web) metrics(out http.ResponseWriter, v visit) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(w.latency.publish, w.latency.fsync, scrape{node: w.node, visit: v},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(out, v.Request)
}

// scrape is a prometheus.Collector for one request.
type scrape struct {
	node  *Node
	visit visit
	out   chan<- prometheus.Metric
}

func (scrape) Describe(chan<- *prometheus.Desc) {}

func (s scrape) Collect(out chan<- prometheus.Metric) {
	s.out = out
	s.broker()
	var topics []*engine.Topic
	for _, t := range s.node.broker.Topics() {
		if s.visit.user.May(protocol.RightAny, t.Name) {
			topics = append(topics, t)
		}
	}
	s.topics(topics)
	s.groups(topics)
	if s.node.cluster != nil {
		s.cluster()
	}
}

// A name gets the prefix imago_, and a counter's the suffix _total.

func (s scrape) gauge(name, help string, labels prometheus.Labels, value float64) {
	s.out <- prometheus.MustNewConstMetric(prometheus.NewDesc("imago_"+name, help, nil, labels), prometheus.GaugeValue, value)
}

func (s scrape) counter(name, help string, labels prometheus.Labels, value uint64) {
	s.out <- prometheus.MustNewConstMetric(prometheus.NewDesc("imago_"+name+"_total", help, nil, labels), prometheus.CounterValue, float64(value))
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func (s scrape) broker() {
	r := s.node.broker.Report()
	s.gauge("build_info", "Always 1.", prometheus.Labels{"version": r.Version}, 1)
	s.gauge("ready", "1 if /readyz answers 200.", nil, oneIf(s.node.ready() == nil))
	s.gauge("connections", "Open protocol connections.", nil, float64(r.Connections))
	s.gauge("topics", "Topics.", nil, float64(r.Topics))
	s.gauge("partitions", "Partitions on this broker.", nil, float64(r.Partitions))
	s.counter("messages_in", "Messages published.", nil, r.MessagesIn)
	s.counter("bytes_in", "Bytes published.", nil, r.BytesIn)
	s.counter("messages_out", "Messages sent to readers.", nil, r.MessagesOut)
	s.counter("bytes_out", "Bytes sent to readers.", nil, r.BytesOut)
	s.counter("duplicates", "Repeated messages that were not stored again.", nil, r.Duplicates)
	s.counter("dedupe_cut_short", "Ids forgotten before their window ended, for lack of room.", nil, r.DedupeCutShort)
	s.counter("damage", "Times that a read or a recovery met damaged data.", nil, r.Damaged)
	s.gauge("disk_free_bytes", "Room on the data folder's disk.", nil, float64(r.DiskFree))
	s.gauge("storage_ok", "0 while a full or failed disk refuses publishes.", nil, oneIf(r.Storage == "ok"))
}
