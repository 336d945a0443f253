package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/servers"
)

// failsWith requires the exit code, and a last line that has each of the words.
// Only progress may come before it.
func failsWith(t *testing.T, reply harness.Reply, code api.Code, words ...string) {
	t.Helper()
	require.Equal(t, code, reply.Exit, reply.Stderr)
	lines := strings.Split(reply.Stderr, "\n")
	for _, word := range words {
		require.Contains(t, lines[len(lines)-1], word)
	}
	if code != api.RegistryDown {
		require.Len(t, lines, 1)
	}
}

func TestNoMatchIsAnError(t *testing.T) {
	s := stage(onEtcd(t), brief)
	for _, command := range []string{"offline", "online", "status"} {
		failsWith(t, s.p.Run(command, "nonesuch"), api.NotFound, "nonesuch", "bowout status")
	}
	s.p.Expect(api.NotFound, "offline", s.spare.Addr())
	require.True(t, listed(s.spare), "a provider of another host")
	s.Host(brief).Expect(api.NotFound, "offline", "--all")
}

func TestSeveralTargetsGiveTheHighestCode(t *testing.T) {
	s := stage(onEtcd(t), brief)
	require.False(t, s.p.Expect(api.NotFound, "offline", s.p.Addr(), "nonesuch").Safe)
}

func TestEntryInAnUnknownLayoutIsAnErrorThatNamesIt(t *testing.T) {
	s := stage(onEtcd(t), brief)
	key := "elsewhere/" + s.Name + "/1"
	_, err := s.Etcd(s.p.Registry).Put(t.Context(), key, `{"target": "`+s.p.Addr()+`"}`)
	require.NoError(t, err)

	reply := s.p.Begin("offline", s.p.Addr()).Reply()
	require.NotEqual(t, api.OK, reply.Exit)
	require.Contains(t, reply.Error, key)
	require.True(t, listed(s.p))

	bystander := s.p.Beside().Provider(harness.GoProvider())
	bystander.Offline(bystander.Addr())
}

func TestDeadRegistryExits6(t *testing.T) {
	t.Parallel()
	nowhere := servers.Address(t)
	h := harness.New(t, "etcd://"+nowhere).Host(brief)
	failsWith(t, h.Run("offline", "orders", "--timeout", "3s"), api.RegistryDown, "r0")
	failsWith(t, h.Run("status"), api.RegistryDown, "r0")
}

func TestDeadAgentExits7(t *testing.T) {
	s := stage(onEtcd(t), endless)
	waiting := s.drain()
	s.p.Agent.Kill()
	require.False(t, waiting.Expect(api.AgentDown).Safe)
	failsWith(t, s.p.Run("offline", s.Service), api.AgentDown, s.p.Socket, "bowout agent")
	failsWith(t, s.spare.Run("status"), api.AgentDown, s.spare.Socket, "bowout agent")
}

func TestBadSettingExits2(t *testing.T) {
	h := onEtcd(t).NewHost()
	for config, word := range map[string]string{
		"defaults: {consumer_cach: 5s}":                       "consumer_cach",
		"defaults: {max_request: 30}":                         "max_request",
		"defaults: {min_online: -1}":                          "min_online",
		`registries: [{name: a, url: "redis://127.0.0.1:1"}]`: "registries[0].url",
	} {
		h.Configure(config)
		failsWith(t, h.Run("agent", "--config", h.ConfigFile()), api.BadUsage, word)
	}
	failsWith(t, h.Run("offline", "orders", "--timeout", "30"), api.BadUsage, "--timeout")
}
