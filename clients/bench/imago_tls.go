package main

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"
)

var imagoTLS = &system{"imago over TLS", "imago", startImagoTLS, goClient{}.connect}

func startImagoTLS(r *run, partitions int) (*servers, error) {
	identity, err := selfSigned()
	path := filepath.Join(r.folder, "broker.pem")
	if err := cmp.Or(err, os.WriteFile(path, identity, 0o600)); err != nil {
		return nil, err
	}
	s, err := startBroker(r, fmt.Sprintf("tls: {cert: %q, key: %[1]q}", path))
	if err != nil {
		return nil, err
	}
	s.authority = x509.NewCertPool()
	s.authority.AppendCertsFromPEM(identity)
	return s, createTopic(r.ctx, s, partitions)
}

// selfSigned returns a certificate for loopback and its key, as PEM.
func selfSigned() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	secret, failure := x509.MarshalPKCS8PrivateKey(key)
	return append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret})...), cmp.Or(err, failure)
}
