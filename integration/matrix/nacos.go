package matrix

import (
	"time"

	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/servers"
)

func init() {
	Cells = append(Cells, Cell{
		Name:       "nacos-sdk-go/nacos",
		Versions:   "nacos-sdk-go 2.3.5",
		Registries: []servers.Kind{servers.Nacos},
		Layouts:    []string{"nacos/service"},
		Provider:   harness.GoProvider(),
		Consumer:   harness.GoProgram("integration/cmd/nacos-consumer"),
		Quick:      Bounds{ConsumerCache: 2 * time.Second, MaxRequest: time.Second},
	})
}
