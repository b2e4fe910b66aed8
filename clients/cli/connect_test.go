package cli

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/imagomq/imago/clients/imagotest/process"
)

// selfSigned writes a certificate for 127.0.0.1 and its key to one file.
func selfSigned(t *testing.T) (path string) {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate, certificateErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	path = filepath.Join(t.TempDir(), "broker.pem")
	if err := errors.Join(certificateErr, keyErr, os.WriteFile(path, text, 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestTLS(t *testing.T) {
	path := selfSigned(t)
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
