package servers

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Certs is a self-signed certificate for 127.0.0.1 and localhost. It serves as
// authority, server certificate and client certificate at once.
type Certs struct {
	CertFile, KeyFile string
	pair              tls.Certificate
}

// NewCerts makes a certificate and its key.
func NewCerts(t testing.TB) *Certs {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"bowout tests"}},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true,
		KeyUsage:    x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)

	dir := t.TempDir()
	write := func(name, kind string, der []byte) string {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	c := &Certs{CertFile: write("cert.pem", "CERTIFICATE", certDER), KeyFile: write("key.pem", "PRIVATE KEY", keyDER)}
	c.pair, err = tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	require.NoError(t, err)
	return c
}

// Client returns a client's TLS config, or nil if c is nil.
func (c *Certs) Client() *tls.Config {
	if c == nil {
		return nil
	}
	roots := x509.NewCertPool()
	roots.AddCert(c.pair.Leaf)
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{c.pair}}
}

// scheme returns the URL scheme of a server with these certificates.
func (c *Certs) scheme() string {
	if c == nil {
		return "http"
	}
	return "https"
}
