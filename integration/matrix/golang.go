package matrix

import (
	"time"

	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/servers"
)

func init() {
	Cells = append(Cells, Cell{
		Name:       "go-poller/etcd",
		Versions:   "net/http, 0.5 s cache",
		Registries: []servers.Kind{servers.Etcd},
		Layouts:    []string{"etcd/grpc"},
		Provider:   harness.GoProvider(),
		Consumer:   harness.Poller(harness.Period),
		Quick:      Bounds{ConsumerCache: 2 * time.Second, MaxRequest: time.Second},
	})
}
