package compat

import (
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/clients/imagotest/credentials"
	"github.com/imagomq/imago/conf"
)

func TestTLSAndLogin(t *testing.T) {
	t.Parallel()
	defer catch(t)
	file := credentials.NewCertificate().File(t)
	b := imagotest.Start(t, imagotest.WithConfig(func(c *conf.Config) {
		c.TLS = conf.TLS{Cert: file, Key: file}
		c.Users = []conf.User{{Name: "ann", PasswordHash: credentials.Hash("secret"), Admin: []string{"*"}}}
	}))
	r := dial(t, b.Addr, nats.RootCAs(file), nats.UserInfo("ann", "secret"))
	r.note(must(r.stream("s.a").Info(r.ctx)).State.Msgs)
	r.note(errorOf(nats.Connect(b.Addr, nats.RootCAs(file), nats.UserInfo("ann", "wrong"), nats.Timeout(patience))))
	r.expect("1", "nats: Authorization Violation")
}
