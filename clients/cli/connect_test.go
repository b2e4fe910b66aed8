package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/imagomq/imago/clients/imagotest/credentials"
	"github.com/imagomq/imago/clients/imagotest/process"
)

func TestTLS(t *testing.T) {
	path := credentials.NewCertificate().File(t)
	broker := process.Start(t, process.Options{Config: fmt.Sprintf("tls: {cert: %q, key: %[1]q}", path)})
	run(t, broker, nil, "pub", "t", "private", "--tls-ca", path)
	if got := run(t, broker, nil, "sub", "t", "--drain", "--tls-ca", path); string(got) != "private\n" {
		t.Errorf("got %q", got)
	}
	for flag, want := range map[string]string{"--tls": "--tls-ca", "--tls=false": "TLS"} {
		if complaint, err := broker.Command("stats", flag).CombinedOutput(); err == nil || !strings.Contains(string(complaint), want) {
			t.Errorf("with %s: %v: %s", flag, err, complaint)
		}
	}
}
