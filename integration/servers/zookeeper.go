package servers

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// ZooKeeper is Apache ZooKeeper, at the version in integration/java/zookeeper.
// Its Extra settings are lines of zoo.cfg. It has no accounts, so Auth only
// makes up credentials, which count where a node's ACL names them.
const ZooKeeper Kind = "zookeeper"

func init() { plans[ZooKeeper] = planZooKeeper }

func planZooKeeper(t testing.TB, s *Server) {
	// The hosts file keeps the server's reverse lookups off the network.
	java := append(Java(Maven(t, "zookeeper"), 512), "-Djdk.net.hosts.file=/etc/hosts", "-Dzookeeper.jmx.log4j.disable=true",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.showDateTime=true",
		"org.apache.zookeeper.server.quorum.QuorumPeerMain")
	if s.Auth {
		s.Username, s.Password = "bowout", "correct horse"
	}
	var peers [][2]string
	for range s.Size {
		peers = append(peers, [2]string{Address(t), Address(t)})
	}
	for i := range s.Size {
		dir, port := filepath.Join(s.Dir, fmt.Sprint("node", i)), Port(t)
		config := []string{
			"dataDir=" + dir, "tickTime=500", "initLimit=60", "syncLimit=10", "maxSessionTimeout=60000",
			"maxClientCnxns=0", "preAllocSize=1024", "admin.enableServer=false", "4lw.commands.whitelist=srvr,mntr",
		}
		prefix := "client"
		if s.Certs != nil {
			prefix = "secureClient"
			config = append(config, zooKeeperTLS(t, s)...)
		}
		config = append(config, prefix+"PortAddress=127.0.0.1", fmt.Sprint(prefix, "Port=", port))
		for j, peer := range peers {
			if _, election, _ := strings.Cut(peer[1], ":"); s.Size > 1 {
				config = append(config, fmt.Sprintf("server.%d=%s:%s", j+1, peer[0], election))
			}
		}
		require.NoError(t, os.Mkdir(dir, 0o755))
		require.NoError(t, os.WriteFile(dir+"/myid", fmt.Append(nil, i+1), 0o644))
		require.NoError(t, os.WriteFile(dir+"/zoo.cfg", []byte(strings.Join(append(config, s.Extra...), "\n")), 0o644))

		address := fmt.Sprint("127.0.0.1:", port)
		s.Nodes = append(s.Nodes, &Node{
			Address: address,
			Command: append(slices.Clone(java), dir+"/zoo.cfg"),
			Ready: func(ctx context.Context) error {
				reply, err := s.FourLetters(ctx, address, "srvr")
				if err == nil && !strings.Contains(reply, "Mode: ") {
					err = fmt.Errorf("srvr: %s", reply)
				}
				return err
			},
		})
	}
}

func zooKeeperTLS(t testing.TB, s *Server) []string {
	key, err := os.ReadFile(s.Certs.KeyFile)
	require.NoError(t, err)
	cert, err := os.ReadFile(s.Certs.CertFile)
	require.NoError(t, err)
	store := filepath.Join(s.Dir, "keystore.pem")
	require.NoError(t, os.WriteFile(store, append(key, cert...), 0o600))
	return []string{
		"serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
		"ssl.keyStore.location=" + store, "ssl.trustStore.location=" + s.Certs.CertFile,
	}
}

// FourLetters sends a ZooKeeper node a command: "srvr", whose reply has the
// line "Mode: leader" on the leader, or "mntr".
func (s *Server) FourLetters(ctx context.Context, address, command string) (string, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	stream := conn
	if config := s.Certs.Client(); config != nil {
		config.ServerName = "127.0.0.1"
		stream = tls.Client(conn, config)
	}
	if _, err := io.WriteString(stream, command); err != nil {
		return "", err
	}
	reply, err := io.ReadAll(stream)
	return string(reply), err
}
