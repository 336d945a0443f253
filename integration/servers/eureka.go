package servers

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// The kinds of Eureka, both from Spring Cloud. Extra settings are Spring
// properties, as name=value.
const (
	// Eureka has stock timings: its lists show a change up to 30 s late.
	Eureka Kind = "eureka"
	// EurekaUncached shows every change at once.
	EurekaUncached Kind = "eureka0"
)

func init() { plans[Eureka], plans[EurekaUncached] = planEureka, planEureka }

func planEureka(t testing.TB, s *Server) {
	require.True(t, s.Size == 1 && s.Certs == nil, "Eureka runs as one node, without TLS")
	port := Port(t)
	n := &Node{Address: fmt.Sprintf("127.0.0.1:%d", port)}
	s.Nodes = append(s.Nodes, n)
	n.Command = append(Java(Maven(t, "eureka"), 256), "bowout.eureka.Server", fmt.Sprint("--server.port=", port),
		fmt.Sprint("--eureka.server.use-read-only-response-cache=", s.Kind == Eureka))
	at := n.Address
	if s.Auth {
		s.Username, s.Password = "admin", "test-password"
		n.Command = append(n.Command, "--password="+s.Password)
		at = s.Username + ":" + s.Password + "@" + at
	}
	for _, setting := range s.Extra {
		n.Command = append(n.Command, "--"+setting)
	}
	n.Ready = s.answers(at, "/eureka/vips/ready", "applications")
}
