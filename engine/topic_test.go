package engine_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/clients/imagotest/await"
	"github.com/imagomq/imago/clients/imagotest/telnet"
	"github.com/imagomq/imago/cluster/node"
	"github.com/imagomq/imago/conf"
	"github.com/imagomq/imago/protocol"
)

func TestTopicLife(t *testing.T) {
	b, c := connect(t, imagotest.WithConfig(func(c *conf.Config) { c.Limits.MaxPartitions = 10 }))
	c.Play(`
		> TOPIC CREATE Orders partitions=2 retention.age=1d
		+OK created=true
		> topic create Orders partitions=2
		+OK
		> TOPIC CREATE Orders partitions=3
		-ERR conflict ...
		> TOPIC UPDATE Orders partitions=1
		-ERR conflict ...only grow
		> TOPIC UPDATE Orders partitions=11
		-ERR limit ...
		> TOPIC UPDATE nothing partitions=1
		-ERR no_topic ...
		> TOPIC CREATE x segment=1
		-ERR syntax segment must be ...
		> TOPIC
		-ERR syntax send one of TOPIC CREATE, ...
		> PUB Orders partition=1 :upper
		+OK partition=1 offset=0
		> PUB orders :lower
		+OK partition=0 offset=0 created=true
		> TOPIC DELETE orders
		+OK
		> PUB orders :anew
		+OK partition=0 offset=0 created=true`)
	b.Restart()
	telnet.Dial(t, b.Addr).Play(`
		> TOPIC LIST
		ROW {"name":"Orders",..."partitions":2,..."age":"1d",..."messages":1,...
		ROW {"name":"orders",..."messages":1,...
		+OK count=2
		> GET orders 0 0
		MSG ...
		anew
		+OK count=1 ...`)
}

func TestWithoutTheStarEntryTopicsAreNotCreated(t *testing.T) {
	_, c := connect(t, imagotest.WithConfig(func(c *conf.Config) {
		c.Topics = []conf.Topic{{Name: "listed", Settings: protocol.DefaultTopicSettings()}}
	}))
	c.Play(`
		> PUB listed :x
		+OK partition=0 offset=0
		> TOPIC UPDATE listed retention.age=30d
		-ERR conflict listed is in the configuration...
		> PUB typo :x
		-ERR no_topic ...TOPIC CREATE`)
}

func TestTheLongestNamesWork(t *testing.T) {
	_, c := connect(t)
	long := strings.Repeat("n", protocol.MaxName)
	for _, name := range []string{long, protocol.DeadLetterTopic(long, long)} {
		c.Play("> PUB " + name + " :x\n+OK partition=0 offset=0 created=true")
	}
	c.Play("> PUB " + long + "n :x\n-ERR bad_name ...")
}

func TestALostDefinitionIsNotTakenForADeletion(t *testing.T) {
	b, c := connect(t)
	c.Play("> PUB t :precious\n+OK ...")
	b.Stop()
	definitions, _ := filepath.Glob(filepath.Join(b.Config.Data, "topics", "*", "topic"))
	if err := os.Rename(definitions[0], definitions[0]+".aside"); err != nil {
		t.Fatal(err)
	}
	if _, err := node.Start(t.Context(), b.Config, node.Options{}); err == nil || !strings.Contains(err.Error(), definitions[0]) {
		t.Fatalf("got %v, want the file's name", err)
	}
	if err := os.Rename(definitions[0]+".aside", definitions[0]); err != nil {
		t.Fatal(err)
	}
	b.Restart()
	telnet.Dial(t, b.Addr).Play("> GET t 0 0\nMSG ...\nprecious\n+OK ...")
}

func TestReadingFromATime(t *testing.T) {
	_, c := connect(t)
	c.Play("> PUB t :old\n+OK ...")
	timeOf := func(offset string) string {
		return strings.TrimPrefix(strings.Fields(c.Ask("GET t 0 " + offset + " max=1")[0])[4], "time=")
	}
	var offset string
	await.Until(t, "the clock moves on", func() bool {
		offset = strings.TrimPrefix(strings.Fields(c.Ask("PUB t :new")[0])[2], "offset=")
		return timeOf(offset) != timeOf("0")
	})
	c.Play(`
		> GET t 0 ` + timeOf(offset) + `
		MSG t 0 ` + offset + ` ...
		new
		+OK count=1 ...
		> GET t 0 1h max=1
		MSG t 0 0 ...
		old
		+OK count=1 ...
		> GET t 0 2999-01-01T00:00:00+02:00
		+OK count=0 ...`)
}

func TestHelpNamesEveryPublicVerb(t *testing.T) {
	_, c := connect(t)
	help := strings.Join(c.Ask("HELP"), "\n")
	for _, verb := range protocol.Requests.Verbs {
		if strings.Contains(help, "# "+verb.Usage()) == verb.Internal {
			t.Errorf("%s is listed, or not, wrongly", verb.Name)
		}
	}
	c.Play("> help pub\n# PUB <topic> ...\n#     Store a message...\n+OK\n> HELP frob\n-ERR unknown_verb ...")
}
