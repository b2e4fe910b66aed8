package imago_test

import (
	"testing"

	"github.com/imagomq/imago/clients/imago"
	"github.com/imagomq/imago/clients/imagotest"
	"github.com/imagomq/imago/clients/imagotest/credentials"
	"github.com/imagomq/imago/conf"
)

func TestTLSAndLogin(t *testing.T) {
	const password = `a "long" pass=word`
	certificate := credentials.NewCertificate()
	file := certificate.File(t)
	addr := imagotest.Start(t, imagotest.WithConfig(func(c *conf.Config) {
		c.TLS = conf.TLS{Cert: file, Key: file}
		c.Users = []conf.User{{Name: "app", PasswordHash: credentials.Hash(password), Publish: []string{"t"}, Consume: []string{"t"}}}
	})).Addr
	secure, user := imago.WithTLS(certificate.Client()), imago.WithUser("app", password)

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
