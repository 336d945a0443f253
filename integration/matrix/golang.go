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
	},
		goFramework("go-zero", "gozero", "go-zero 1.11.0"),
		goFramework("grpc", "grpc", "grpc-go 1.84.0, etcd resolver 3.7.4"),
		goFramework("kratos", "kratos", "Kratos 2.8.3, with a stand-in for its etcd module"),
	)
}

func goFramework(name, dir, versions string) Cell {
	dir = "integration/frameworks/" + dir
	return Cell{
		Name:       name + "/etcd",
		Versions:   versions,
		Registries: []servers.Kind{servers.Etcd},
		Layouts:    []string{"etcd/" + name},
		Provider:   harness.GoProgram(dir),
		Consumer:   harness.GoProgram(dir, "-consumer"),
	}
}
