package chaos

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/bowout/bowout/integration/servers"
)

// zooKeeperSession is the longest session that the cluster grants, so that one
// can be made to expire in a few seconds.
const zooKeeperSession = 6 * time.Second

// cluster is a registry that several fleets share.
type cluster struct {
	*servers.Server
	// urls are an agent's registries. Applications use the first, and the last has the board.
	urls []string
	// leads is nil for a single server.
	leads func(ctx context.Context, address string) bool
	// electing is held while the leader is down.
	electing sync.Mutex
}

// kinds are the registries under test.
var kinds = []servers.Kind{servers.Etcd, servers.Consul, servers.ZooKeeper, servers.Nacos, servers.EurekaUncached}

func startCluster(t *testing.T, kind servers.Kind) *cluster {
	c := &cluster{}
	var others []string
	switch kind {
	case servers.Etcd:
		c.Server = servers.Start(t, kind, servers.Cluster(3))
		client, err := clientv3.New(clientv3.Config{Endpoints: c.Addresses(), Logger: zap.NewNop()})
		require.NoError(t, err)
		t.Cleanup(func() { client.Close() })
		c.leads = func(ctx context.Context, address string) bool {
			status, err := client.Status(ctx, address)
			return err == nil && status.Leader == status.Header.MemberId
		}
	case servers.Consul:
		c.Server, c.leads = servers.Start(t, kind, servers.Cluster(3)), consulLeads
	case servers.ZooKeeper:
		c.Server = servers.Start(t, kind, servers.Cluster(3), servers.Extra("maxSessionTimeout="+strconv.FormatInt(zooKeeperSession.Milliseconds(), 10)))
		c.leads = func(ctx context.Context, address string) bool {
			reply, err := c.FourLetters(ctx, address, "srvr")
			return err == nil && strings.Contains(reply, "Mode: leader")
		}
	case servers.EurekaUncached:
		others = []string{servers.Shared(t, servers.Etcd).URL()}
		fallthrough
	default:
		c.Server = servers.Shared(t, kind)
	}
	c.urls = append([]string{c.URL()}, others...)
	return c
}

func consulLeads(ctx context.Context, address string) bool {
	var self struct {
		Stats struct{ Consul struct{ Leader string } }
	}
	client, err := api.NewClient(&api.Config{Address: address})
	if err == nil {
		_, err = client.Raw().Query("/v1/agent/self", &self, new(api.QueryOptions).WithContext(ctx))
	}
	return err == nil && self.Stats.Consul.Leader == "true"
}

// loseLeader kills or freezes the leader for a while. If another fleet is doing
// so already, that will do for both.
func (c *cluster) loseLeader(t testing.TB, kill bool, length time.Duration) {
	if !c.electing.TryLock() {
		return
	}
	defer c.electing.Unlock()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	for _, n := range c.Nodes {
		if !c.leads(ctx, n.Address) {
			continue
		}
		if kill {
			n.Stop()
		} else {
			n.Pause()
		}
		time.Sleep(length)
		n.Resume()
		c.Start(t)
		return
	}
}
