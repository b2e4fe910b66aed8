package imago_test

import (
	"crypto/ed25519"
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

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/conf"
)

// selfSigned writes a certificate for the loopback address, and returns a config that trusts it.
func selfSigned(t *testing.T) (conf.TLS, *tls.Config) {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	file := filepath.Join(t.TempDir(), "tls.pem")
	must(t, os.WriteFile(file, both, 0o600))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(both)
	return conf.TLS{Cert: file, Key: file}, &tls.Config{RootCAs: roots}
}

func TestTLSAndLogin(t *testing.T) {
	const password = `a "long" pass=word`
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	must(t, err)
	files, trusting := selfSigned(t)
	addr := imagotest.Start(t, imagotest.WithConfig(func(c *conf.Config) {
		c.TLS = files
		c.Users = []conf.User{{Name: "app", PasswordHash: string(hash), Publish: []string{"t"}, Consume: []string{"t"}}}
	})).Addr
	secure, user := imago.WithTLS(trusting), imago.WithUser("app", password)

	for want, attempts := range map[error][][]imago.Option{
		imago.ErrDenied:     {{user}, {secure}, {secure, imago.WithUser("app", "wrong")}},
		imago.ErrConnection: {{user, imago.WithTLS(nil)}},
	} {
		for _, options := range attempts {
			_, err := imago.Dial(t.Context(), addr, options...)
			wantError(t, err, want)
		}
	}

	client := dial(t, addr, secure, user)
	p, err := client.NewProducer(t.Context(), "t", imago.ProducerConfig{})
	must(t, err)
	payloads := numbered(20, 40<<10)
	sendAll(t, p, payloads)
	must(t, p.Close(t.Context()))
	wantEqual(t, payloadsOf(drain(t, client, "t", 0, imago.ReaderConfig{})), payloads)
	_, err = client.NewProducer(t.Context(), "other", imago.ProducerConfig{})
	wantError(t, err, imago.ErrDenied)
}
