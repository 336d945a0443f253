package conformance

import (
	"crypto/rand"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/bowout/bowout/integration/servers"
	"github.com/bowout/bowout/registry/etcd"
	"github.com/bowout/bowout/registry/registrytest"
)

func init() {
	backends = append(backends, backend{
		kind: servers.Etcd, open: etcd.Open, layouts: []string{"etcd/grpc", "etcd/go-zero", "etcd/kratos"},
		faults: func(s *servers.Server, _ string) registrytest.Faults {
			return registrytest.Faults{Foreign: func(t *testing.T, service, address string) {
				putEtcd(t, etcdAdmin(t, s), service+"/"+rand.Text(), `{"url": "http://`+address)
			}}
		},
	})
}

func etcdAdmin(t testing.TB, s *servers.Server) *clientv3.Client {
	c, err := clientv3.New(clientv3.Config{
		Endpoints: s.Addresses(), TLS: s.Certs.Client(), Username: s.Username, Password: s.Password, Logger: zap.NewNop(),
	})
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

func putEtcd(t testing.TB, c *clientv3.Client, key, value string, opts ...clientv3.OpOption) int64 {
	reply, err := c.Put(t.Context(), key, value, opts...)
	require.NoError(t, err)
	return reply.Header.Revision
}
