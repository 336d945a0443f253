package conformance

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/integration/servers"
	"github.com/bowout/bowout/registry"
	"github.com/bowout/bowout/registry/consul"
	"github.com/bowout/bowout/registry/etcd"
)

// TestClusterOutlivesAMemberButNotItsQuorum kills the member that a client tries
// first, and then a second one.
func TestClusterOutlivesAMemberButNotItsQuorum(t *testing.T) {
	t.Parallel()
	for kind, opener := range map[servers.Kind]registry.Opener{servers.Etcd: etcd.Open, servers.Consul: consul.Open} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			s := servers.Start(t, kind, servers.Cluster(3))
			r := open(t, opener, s.Options(t))
			board := r.(registry.Board)
			changes, err := board.Notify(t.Context(), "dir", "a")
			require.NoError(t, err)
			works := func(round int) {
				soon(t, func(ctx context.Context, c *assert.CollectT) {
					require.NoError(c, board.Put(ctx, "dir", "a", fmt.Append(nil, round)))
					_, err := r.Find(ctx, registry.NewHosts("127.0.0.9"))
					require.NoError(c, err)
				})
				awaitChange(t, board, changes, "dir", "a", fmt.Sprint(round))
			}
			works(1)
			s.Nodes[0].Stop()
			works(2)

			s.Nodes[1].Stop()
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err = r.Pool(ctx, registry.Entry{Service: "orders"})
			require.Error(t, err, "a member answered without a quorum")

			s.Start(t)
			works(3)
		})
	}
}
