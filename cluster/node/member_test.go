package node

import (
	"os"
	"strings"
	"testing"

	"github.com/imagomq/imago/conf"
)

func TestAWildcardIsNeverAdvertised(t *testing.T) {
	host, err := os.Hostname()
	if err != nil {
		t.Fatal(err)
	}
	for listen, want := range map[string]string{":0": host, "0.0.0.0:0": host, "[::]:0": host, "127.0.0.1:0": "127.0.0.1"} {
		if got, err := advertised(conf.Config{Listen: listen}, "[::]:4272"); got != want+":4272" {
			t.Errorf("listening on %s, it advertises %q, %v", listen, got, err)
		}
	}
	for _, wildcard := range []string{":4272", "0.0.0.0:4272", "[::]:4272"} {
		config := conf.Default()
		config.Advertise = wildcard
		if err := config.Check(); err == nil || !strings.Contains(err.Error(), "advertise") {
			t.Errorf("advertise: %s gave %v", wildcard, err)
		}
	}
}
