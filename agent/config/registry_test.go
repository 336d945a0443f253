package config

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/registry"
)

func TestRegistryURLs(t *testing.T) {
	for url, want := range map[string]registry.Options{
		"etcd://a, b:1,[::1]":       {Hosts: []string{"a:2379", "b:1", "[::1]:2379"}},
		"zookeeper://a,b/chroot/x/": {Hosts: []string{"a:2181", "b:2181"}, Path: "/chroot/x"},
		"nacos://me:p%2C@:/s@a":     {Hosts: []string{"a:8848"}, Username: "me", Password: "p,@:/s"},
		"eureka://a/eureka":         {Hosts: []string{"a:8761"}, Path: "/eureka"},
	} {
		_, got, err := Registry{URL: url}.Options()
		require.NoError(t, err, url)
		assert.Equal(t, want, got, url)
	}
	for _, url := range []string{"", "a:2379", "etcd://", "etcd://a,", "etcd://::1", "etcd://a:0", "etcd://a,etcd://b", "nacos://a?namespace=b"} {
		_, _, err := Registry{URL: url}.Options()
		assert.ErrorContains(t, err, "url: ", url)
	}
}

func TestTLSFilesMakeAHandshake(t *testing.T) {
	donor := httptest.NewTLSServer(nil)
	donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	files := TLS{
		CertFile: write(t, "cert", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw}))),
		KeyFile:  write(t, "key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))),
	}
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.TLS, err = files.Server()
	require.NoError(t, err)
	server.StartTLS()
	defer server.Close()

	_, opts, err := Registry{URL: "etcd://a", TLS: TLS{CAFile: files.CertFile}}.Options()
	require.NoError(t, err)
	conn, err := tls.Dial("tcp", server.Listener.Addr().String(), opts.TLS)
	require.NoError(t, err)
	conn.Close()

	files.CAFile = files.CertFile
	mutual, err := files.Server()
	require.NoError(t, err)
	assert.Equal(t, tls.RequireAndVerifyClientCert, mutual.ClientAuth)

	off, err := TLS{}.Server()
	require.NoError(t, err)
	assert.Nil(t, off)
}

func FuzzRegistryURL(f *testing.F) {
	f.Add("etcd://u:p%40@a:1,[::1]/x/")
	f.Add("ZooKeeper://a, b")
	f.Fuzz(func(t *testing.T, text string) {
		u, err := parseRegistryURL(text)
		if err != nil {
			return
		}
		again, err := parseRegistryURL(u.String())
		require.NoError(t, err)
		assert.Equal(t, u.hosts, again.hosts)
		assert.Empty(t, again.password)
	})
}
