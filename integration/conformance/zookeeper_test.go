package conformance

import (
	"crypto/rand"
	"fmt"
	"path"
	"testing"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/integration/servers"
	"github.com/bowout/bowout/integration/stock"
	"github.com/bowout/bowout/registry/registrytest"
	"github.com/bowout/bowout/registry/zookeeper"
)

func init() {
	backends = append(backends, backend{
		kind: servers.ZooKeeper,
		open: zookeeper.Open,
		layouts: []string{
			"zookeeper/curator", "zookeeper/spring-cloud", "zookeeper/kratos",
			"zookeeper/dubbo-interface", "zookeeper/dubbo-application",
		},
		faults: zooKeeperFaults,
	})
}

func zooKeeperFaults(s *servers.Server, layout string) registrytest.Faults {
	dir := "/services/%s"
	switch path.Base(layout) {
	case "kratos":
		dir = "/microservices/%s"
	case "dubbo-interface":
		dir = "/dubbo/%s/providers"
	}
	return registrytest.Faults{
		UnseenWithdrawal: layout != "zookeeper/spring-cloud",
		Foreign: func(t *testing.T, service, address string) {
			node := s.Options(t).Path + fmt.Sprintf(dir, service) + "/" + rand.Text()
			require.NoError(t, stock.CreateZNode(dialZooKeeper(t, s), node, []byte("<server at='"+address+"'/>"), zk.FlagEphemeral, anyone))
		},
	}
}

var anyone = zk.WorldACL(zk.PermAll)

// dialZooKeeper returns a plain client, whose ephemeral nodes end with the test.
func dialZooKeeper(t testing.TB, s *servers.Server) *zk.Conn {
	t.Helper()
	conn, err := stock.DialZooKeeper(s.Addresses())
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}
