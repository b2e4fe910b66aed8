package conf

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"

	"github.com/imagomq/imago/protocol"
)

const someHash = "$2a$04$abcdefghijklmnopqrstuuABCDEFGHIJKLMNOPQRSTUVWXYZ01234"

func loadText(t testing.TB, format, text string) (Config, error) {
	path := filepath.Join(t.TempDir(), "imago."+format)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path, nil)
}

func expect(t *testing.T, want, got Config, err error) {
	t.Helper()
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Fatalf("error %v; -want +got:\n%s", err, diff)
	}
}

func TestNothingGivesTheDefaults(t *testing.T) {
	got, err := Load("", nil)
	expect(t, Default(), got, err)
	for _, text := range []string{"", "# nothing\n", "---\nsync:\n---\n"} {
		got, err = loadText(t, "yaml", text)
		expect(t, Default(), got, err)
	}
}

func TestExamples(t *testing.T) {
	want := Default()
	want.Topics = append(want.Topics, Topic{"orders", protocol.DefaultTopicSettings()})
	want.Topics[1].Settings.Partitions = 4
	got, err := Load("examples/standalone.yaml", nil)
	expect(t, want, got, err)

	got, err = Load("examples/cluster.yaml", nil)
	if err != nil || got.Cluster.Shard != "a" || got.Cluster.ReplicaReads <= 0 || got.Cluster.ReplicaReads >= memorySize() {
		t.Errorf("cluster: %+v, %v", got.Cluster, err)
	}
	got, err = Load("examples/secure.yaml", nil)
	if err != nil || len(got.Users) != 3 || got.Users[2].Consume[1] != "orders.*" || got.TLS.CA == "" {
		t.Errorf("secure: %+v, %v", got, err)
	}
}

func TestEveryFormatAsPeopleSaveIt(t *testing.T) {
	want := Default()
	want.HTTP, want.LogLevel = Off, slog.LevelWarn
	want.Sync = Sync{SyncBatch, 1000, 2_000_000, time.Second}
	want.Topics = []Topic{{"007", protocol.DefaultTopicSettings()}, {AnyTopic, protocol.DefaultTopicSettings()}}
	want.Topics[0].Settings.Retention.Age = 0
	want.Topics[0].Settings.Partitions, want.Topics[1].Settings.Partitions = 10, 10
	want.Cluster = &Cluster{ZooKeeper: []string{"a:1", "b:2"}, Root: "/imago", BrokerID: 3, Shard: "3", SessionTimeout: 4 * time.Second}
	for format, text := range map[string]string{
		"YML": "HTTP: OFF\nlog_level: Warn\nsync.mode: Batch\nsync: {bytes: 2 MB}\n" +
			"topics:\n- {Name: 007, retention: {age: 0}}\n- {name: '*', partitions: 010}\n" +
			"cluster: {zookeeper: 'a:1, b:2', broker_id: 3, replica_reads: off}\n",
		"toml": "http = 'off'\nlog_level = 'warn'\n[sync]\nmode = 'batch'\nbytes = 2e6\n" +
			"[[topics]]\nname = '007'\nretention.age = '0s'\n[[topics]]\nname = '*'\npartitions = 10\n" +
			"[cluster]\nzookeeper = ['a:1', 'b:2']\nbroker_id = 3\nreplica_reads = 'off'\n",
		"json": `{"http": "off", "log_level": "warn", "sync": {"mode": "batch", "bytes": 2000000},` + "\n" +
			`"topics": [{"name": "007", "retention": {"age": 0}}, {"name": "*", "partitions": 10.0}],` + "\n" +
			`"cluster": {"zookeeper": ["a:1", "b:2"], "broker_id": 3, "replica_reads": "off"}}`,
	} {
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		for _, saved := range []string{text, "\ufeff\r\n" + strings.ReplaceAll(text, "\n", "\r\n"), utf16} {
			got, err := loadText(t, format, saved)
			expect(t, want, got, err)
		}
	}
}

func TestFlagsBeatVariablesWhichBeatTheFile(t *testing.T) {
	t.Setenv("IMAGO_DATA", "from-variable")
	t.Setenv("IMAGO_LISTEN", "127.0.0.1:2")
	t.Setenv("IMAGO_CLUSTER_BROKER_ID", "7")
	for _, name := range []string{"SERVER", "USER", "PASSWORD", "TLS", "TLS_CA", "SOAK", "TOPIC", "KEY", "SERVICE_HOST"} {
		t.Setenv("IMAGO_"+name, "for someone else")
	}
	flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	for _, name := range []string{"listen", "http", "data"} {
		flags.String(name, "unused default", "")
	}
	if err := flags.Parse([]string{"--listen", "127.0.0.1:3"}); err != nil {
		t.Fatal(err)
	}
	c, err := Load("examples/cluster.yaml", flags)
	if err != nil || c.Listen != "127.0.0.1:3" || c.Data != "from-variable" || c.HTTP != "127.0.0.1:4273" ||
		c.Cluster.BrokerID != 7 || c.TLS != (TLS{}) {
		t.Fatalf("%+v, %v", c, err)
	}
}

func TestBadVariablesAreNamed(t *testing.T) {
	for _, name := range []string{
		"IMAGO_LISTN", "IMAGO_DATA_DIR", "IMAGO_CLUSTER_BROKERID", "IMAGO_BROKER_ID", "imago_data", "IMAGO_TOPICS",
		"IMAGO_USERS_0_NAME", "IMAGO_LIMITS_MAX_MESSAGE",
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, "x")
			if _, err := Load("", nil); err == nil || !strings.Contains(err.Error(), name) {
				t.Fatal(err)
			}
		})
	}
}

func TestMistakesAreNamedAndSecretsAreNot(t *testing.T) {
	const user, cluster = "users: [{name: u, password_hash: '" + someHash + "'}]\n", "cluster: {zookeeper: 'z:1', broker_id: 1"
	for _, c := range []struct{ format, text, want string }{
		{"ini", "", "must end in .yaml"},
		{"yaml", "lisen: x", `"lisen" is unknown`},
		{"yaml", "bogus: {}", `"bogus" is unknown`},
		{"yaml", "sync: {mod: batch}", `"sync.mod" is unknown; here there are bytes, interval, messages, mode`},
		{"yaml", "sync: batch", "sync is a section"},
		{"yaml", "data: a\nData: b", "data is given twice"},
		{"yaml", "data: a\ndata: b", `"data" already defined`},
		{"yaml", "sync.mode: batch\nsync: {mode: always}", "sync.mode is given twice"},
		{"yaml", "topics: [{name: a, Name: b}]", "topics: entry 1: the key name is given twice"},
		{"json", `{"sync": {"mode": "batch", "mode": "always"}}`, `"mode" is given twice`},
		{"yaml", "data: a\n---\ndata: b", "second document"},
		{"toml", "\ndata =\u00a0'a'", "line 2 has a no-break space"},
		{"yaml", "topics:", "topics has no value"},
		{"yaml", "data: [a]", "data: it takes a single value"},
		{"yaml", "data: {a: b}", "data: it takes a single value"},
		{"yaml", "sync: {mode: batch, interval: 5}", "sync.interval: \"5\" is not a duration"},
		{"yaml", "sync: {messages: 5}", "apply only to sync.mode: batch"},
		{"yaml", "sync: {mode: batch, messages: 0}", "sync.messages"},
		{"yaml", "limits: {max_message: 2GiB}", "limits.max_message"},
		{"yaml", "limits: {max_connections: 1.5}", "limits.max_connections"},
		{"yaml", "topics: {orders: {partitions: 2}}", "topics: it must be a list"},
		{"yaml", "topics: [orders]", "entry 1 must be a section"},
		{"yaml", "topics:\n- name: *", `"*"`},
		{"yaml", "topics: [{name: a}, {name: a}]", "listed twice"},
		{"yaml", "topics: [{name: a, segment: 1}]", `topics: "a": segment must be`},
		{"yaml", "topics: [{partitions: 2}]", "the topic name"},
		{"yaml", "listen: 4272", "listen: \"4272\" is not HOST:PORT"},
		{"yaml", "listen: ':4272'", "allow_anonymous"},
		{"yaml", "http: 192.0.2.1:80", "http: other machines"},
		{"yaml", "advertise: 0.0.0.0:1", "advertise: nobody"},
		{"yaml", "allow_anonymous: true\nlisten: '[::]:1'\n" + cluster + "}", "advertise: give"},
		{"yaml", "allow_anonymous: true\n" + user, "allow_anonymous: with users"},
		{"yaml", "tls: {cert: c}", "give both"},
		{"yaml", "tls: {ca: c}", "tls.ca"},
		{"yaml", "cluster:", "cluster.zookeeper"},
		{"yaml", "cluster: {zookeeper: 'z:1'}", "cluster.broker_id"},
		{"yaml", cluster + ", root: imago/}", "cluster.root"},
		{"yaml", cluster + ", replica_reads: 140%}", "cluster.replica_reads"},
		{"yaml", user + cluster + "}", "cluster.secret"},
		{"yaml", "users: [{name: u, password_hash: '" + someHash + "', admin: ['a b']}]", "the pattern"},
		{"yaml", "users: [{name: u, password_hash: hunter2}]", "password_hash must be"},
		{"yaml", "users: [{name: u, password: hunter2}]", `"password" is unknown`},
		{"yaml", cluster + ", zookeeper_auth: hunter2}", "cluster.zookeeper_auth"},
		{"yaml", cluster + ", secret: [hunter2]}", "cluster.secret"},
		{"yaml", cluster + ", secret:hunter2}", "cluster.secret:..."},
		{"yaml", cluster + ", secret: *hunter2}", "in quotes"},
		{"yaml", cluster + ", secret: !hunter2 }", "in quotes"},
		{"yaml", "cluster: {zookeeper: 'u:hunter2@z:1'}", "cluster.zookeeper"},
		{"yaml", "hunter2", "line 1"},
		{"toml", "[cluster]\nsecret = 1hunter2", "line 2"},
		{"json", "{\n\"cluster\": hunter2}", "line 2"},
	} {
		_, err := loadText(t, c.format, c.text)
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", c.text, err, c.want)
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add("topics: [&a {name: a, retention: {age: 1d}}, {<<: *a, name: b}]")
	f.Add(`{"users": [{"name": "u", "admin": ["*"]}], "sync": {"mode": "batch"}}`)
	f.Add("[[topics]]\nname = '*'\n")
	f.Fuzz(func(t *testing.T, text string) {
		for _, format := range []string{"yaml", "toml", "json"} {
			if c, err := loadText(t, format, text); err == nil && c.Check() != nil {
				t.Fatalf("as %s, loaded a configuration that fails its check", format)
			}
		}
	})
}
