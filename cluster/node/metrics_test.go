package node_test

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/imagomq/imago/cluster/node"
	"github.com/imagomq/imago/engine/disk/disktest"
)

func (s site) scrape() map[string]*dto.MetricFamily {
	s.t.Helper()
	_, body := s.fetch("root", "/metrics")
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(body))
	if err != nil {
		s.t.Fatalf("%v in %s", err, body)
	}
	maps.DeleteFunc(families, func(name string, _ *dto.MetricFamily) bool { return !strings.HasPrefix(name, "imago_") })
	return families
}

// sumOf adds up a family's values, or its counts of observations.
func sumOf(family *dto.MetricFamily) (sum float64) {
	for _, m := range family.GetMetric() {
		sum += m.GetGauge().GetValue() + m.GetCounter().GetValue() + float64(m.GetHistogram().GetSampleCount())
	}
	return sum
}

func TestMetricsMove(t *testing.T) {
	s := startSite(t)
	before := s.scrape()
	s.do("TOPIC CREATE orders max_attempts=1", "PUB orders id=1 :a", "PUB orders id=1 :a", "PUB orders :b", "PUB orders :c",
		"PULL orders billing from=first mode=shared max=2", "NAK orders billing 0 0", "PUB later delay=1h :d")
	s.await("/metrics", `imago_group_dead_letters{group="billing",topic="orders"} 1`)
	s.await("/metrics", `imago_group_lag_messages{group="billing",topic="orders"} 2`)
	s.await("/metrics", `imago_topic_messages_in_total{topic="orders"} 3`)
	after := s.scrape()
	for name, want := range map[string]float64{
		"messages_out_total": 2, "topic_messages_out_total": 2, "duplicates_total": 1, "connections": 1, "topics": 3, "ready": 1,
		"topic_delayed_messages": 1, "group_in_flight_messages": 1, "group_members": 1,
	} {
		if got := sumOf(after["imago_"+name]); got != want {
			t.Errorf("%s is %v, want %v", name, got, want)
		}
	}
	for _, name := range []string{"publish_seconds", "fsync_seconds", "messages_in_total", "bytes_in_total", "topic_size_bytes"} {
		if was, is := sumOf(before["imago_"+name]), sumOf(after["imago_"+name]); is <= was {
			t.Errorf("%s went from %v to %v", name, was, is)
		}
	}
}

func TestLabelsAreBoundedAndTheRestSummed(t *testing.T) {
	s := startSite(t, onDisk(disktest.New(1)))
	const total = node.MaxLabelled + 5
	var requests []string
	for i := range total {
		requests = append(requests, fmt.Sprintf("PUB t%d :a", i), fmt.Sprintf("PULL t%d g from=first", i))
	}
	s.do(append(requests, fmt.Sprintf("PUB t%d :b", total-1))...)
	families := s.scrape()
	for _, name := range []string{"imago_topic_messages_in_total", "imago_group_lag_messages"} {
		if family := families[name]; len(family.GetMetric()) != node.MaxLabelled+1 || sumOf(family) != total+1 {
			t.Errorf("%s has %d series that sum to %v", name, len(family.GetMetric()), sumOf(family))
		}
	}
	s.await("/metrics", fmt.Sprintf(`imago_group_lag_messages{group="g",topic="t%d"} 2`, total-1))
}

func TestClusterMetricsAreThoseOfTheAlertsAndTheManual(t *testing.T) {
	start := siteCluster(t)
	master, replica := start(1, "a"), start(2, "a")
	master.do("PUB orders :hello", "PULL orders billing")
	master.await("/metrics", `imago_replica_lag_messages{replica="2",shard="a"} 0`)
	master.await("/metrics", `imago_shard_in_sync_brokers{shard="a"} 2`)
	families := master.scrape()
	if problems, err := promlint.NewWithMetricFamilies(slices.Collect(maps.Values(families))).Lint(); err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
	named := func(file string) []string {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		names := regexp.MustCompile(`\bimago_\w+`).FindAllString(string(text), -1)
		for _, name := range names {
			if families[strings.TrimSuffix(name, "_bucket")] == nil {
				t.Errorf("%s names %s, which does not exist", file, name)
			}
		}
		return names
	}
	if len(named("../../conf/alerts.yml")) == 0 {
		t.Error("the alerts name no metric")
	}
	documented := named("../../docs/monitoring.md")
	for name := range families {
		if !slices.Contains(documented, name) {
			t.Errorf("%s is not in the manual", name)
		}
	}
	replica.Stop()
	master.await("/metrics", `imago_shard_in_sync_brokers{shard="a"} 1`)
}
