package node

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"slices"
	"sync/atomic"

	"github.com/imagomq/imago/conf"
)

// certificates holds the node's present TLS identity, which a reload replaces.
type certificates struct{ current atomic.Pointer[identity] }

type identity struct {
	certificate tls.Certificate
	roots       *x509.CertPool // nil: the system's
}

func (n *Node) loadTLS(context.Context) error {
	loaded, err := loadIdentity(n.config.TLS)
	if loaded != nil {
		n.tls = new(certificates)
		n.tls.current.Store(loaded)
	}
	return err
}

// loadIdentity returns nil if there is to be no TLS.
func loadIdentity(files conf.TLS) (*identity, error) {
	if files.Cert == "" {
		return nil, nil
	}
	certificate, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	if err != nil {
		return nil, fmt.Errorf("tls.cert and tls.key: %w", err)
	}
	loaded := &identity{certificate: certificate}
	if files.CA == "" {
		return loaded, nil
	}
	pem, err := os.ReadFile(files.CA)
	if err != nil {
		return nil, fmt.Errorf("tls.ca: %w", err)
	}
	if loaded.roots = x509.NewCertPool(); !loaded.roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("tls.ca: %s holds no PEM certificate", files.CA)
	}
	return loaded, nil
}

func (id *identity) equal(other *identity) bool {
	return slices.EqualFunc(id.certificate.Certificate, other.certificate.Certificate, bytes.Equal) && id.roots.Equal(other.roots)
}

// serverConfig is nil without TLS.
func (c *certificates) serverConfig() *tls.Config {
	if c == nil {
		return nil
	}
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &c.current.Load().certificate, nil },
	}
}

// clientConfig is for dialling another broker.
func (c *certificates) clientConfig() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: c.current.Load().roots}
}
