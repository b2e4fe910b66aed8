// Package credentials makes certificates and password hashes for tests.
//
// It imports nothing of imago, so any package's own tests may use it.
package credentials

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"
)

// Certificate is a self-signed certificate for 127.0.0.1, and its key, as PEM.
type Certificate struct{ Cert, Key []byte }

// NewCertificate makes a certificate that is good for a day.
func NewCertificate() Certificate {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	signed := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	return Certificate{
		Cert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}),
		Key:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}),
	}
}

// File writes the certificate and its key to one temporary file, and returns its path.
func (c Certificate) File(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "tls.pem")
	if err := os.WriteFile(path, []byte(string(c.Cert)+string(c.Key)), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// Server returns a configuration that presents the certificate.
func (c Certificate) Server() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(c.Cert, c.Key))}}
}

// Client returns a configuration that trusts the certificate, and no other.
func (c Certificate) Client() *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(c.Cert)
	return &tls.Config{RootCAs: roots}
}

// Hash returns a password_hash that is quick to check. It panics if the password is too long for one.
func Hash(password string) string {
	return string(must(bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
