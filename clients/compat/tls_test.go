package compat

import (
	"crypto/x509"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go"
	"golang.org/x/crypto/bcrypt"

	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/conf"
)

func TestTLSAndLogin(t *testing.T) {
	t.Parallel()
	defer catch(t)
	lender := httptest.NewTLSServer(nil) // for its certificate, which names 127.0.0.1
	lender.Close()
	pair, file := lender.TLS.Certificates[0], filepath.Join(t.TempDir(), "both.pem")
	check(os.WriteFile(file, append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(pair.PrivateKey))})...), 0o600))
	b := imagotest.Start(t, imagotest.WithConfig(func(c *conf.Config) {
		c.TLS = conf.TLS{Cert: file, Key: file}
		c.Users = []conf.User{{Name: "ann", PasswordHash: string(must(bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost))), Admin: []string{"*"}}}
	}))
	r := dial(t, b.Addr, nats.RootCAs(file), nats.UserInfo("ann", "secret"))
	r.note(must(r.stream("s.a").Info(r.ctx)).State.Msgs)
	r.note(errorOf(nats.Connect(b.Addr, nats.RootCAs(file), nats.UserInfo("ann", "wrong"), nats.Timeout(patience))))
	r.expect("1", "nats: Authorization Violation")
}
