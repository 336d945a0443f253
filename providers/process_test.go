package providers

import (
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestProcessIdentity(t *testing.T) {
	a := shell(t, "echo; read line")
	assert.True(t, a.Alive())
	assert.Equal(t, "sh", a.Name())
	assert.Equal(t, a.PID, a.NamespacePID())
	uid, err := a.UID()
	require.NoError(t, err)
	assert.EqualValues(t, os.Getuid(), uid)
	assert.True(t, a.Within(self(t)))
	assert.True(t, a.Within(a.Process))
	assert.False(t, self(t).Within(a.Process))

	for name, other := range map[string]Process{
		"an earlier owner of the pid": {PID: a.PID, Start: a.Start - 1, Boot: a.Boot},
		"another boot":                {PID: a.PID, Start: a.Start, Boot: "other"},
		"the zero value":              {},
	} {
		assert.False(t, other.Alive(), name)
		assert.Empty(t, other.Name(), name)
		_, err := other.UID()
		assert.Error(t, err, name)
	}

	require.NoError(t, a.cmd.Process.Kill())
	eventually(t, "the zombie counts as dead", func() bool { return !a.Alive() })
	assert.DirExists(t, "/proc/"+strconv.Itoa(a.PID))
}

func TestProcessLivesOnAfterItsFirstThread(t *testing.T) {
	a := cast(t, "headless")
	eventually(t, "the first thread has ended", func() bool {
		stat, err := a.stat()
		return err == nil && stat.State == "Z"
	})
	assert.True(t, a.Alive())
	assert.Equal(t, []Process{a.Process}, inspect(t, a.line).Holders)
}

func TestPIDFileProcess(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pid")
	require.NoError(t, os.WriteFile(path, []byte(" "+strconv.Itoa(os.Getpid())+"\r\nmore\n"), 0o600))
	p, err := PIDFileProcess(path)
	require.NoError(t, err)
	assert.Equal(t, self(t), p)

	require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-24*time.Hour)))
	_, err = PIDFileProcess(path)
	assert.ErrorContains(t, err, "stale")

	for _, text := range []string{"", "0", "-1", "nginx"} {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		_, err = PIDFileProcess(path)
		assert.ErrorContains(t, err, "does not start with a pid")
	}
}

var containerID = strings.Repeat("ab", 32)

func TestCgroupOwners(t *testing.T) {
	for cgroup, want := range map[string][2]string{
		"/system.slice/orders.service":                                           {"orders.service", ""},
		"/system.slice/system-orders.slice/orders@1.service/workers":             {"orders@1.service", ""},
		"/user.slice/user-1000.slice/user@1000.service/app.slice/orders.service": {},
		"/user.slice/user-1000.slice/session-3.scope":                            {},
		"/system.slice/docker-" + containerID + ".scope":                         {"", "docker"},
		"/docker/" + containerID:                                                 {"", "docker"},
		"/docker/" + containerID + "/system.slice/orders.service":                {},
		"/machine.slice/libpod-" + containerID + ".scope/container":              {"", "podman"},
		"/machine.slice/libpod-conmon-" + containerID + ".scope":                 {},
		"/kubepods.slice/cri-containerd-" + containerID + ".scope":               {},
		"/": {},
	} {
		engine, _ := containerOf(cgroup)
		assert.Equal(t, want, [2]string{unitOf(cgroup), engine}, cgroup)
	}
	_, err := UnitProcesses("bowout-no-such")
	assert.ErrorContains(t, err, `"bowout-no-such.service"`)
}

func TestHostNames(t *testing.T) {
	own := ownAddresses{netip.MustParseAddr("10.0.0.7")}
	hosts := "127.0.1.1 web1.example web1 # not.this\r\n10.0.0.8 web2\n#10.0.0.7 old\n10.0.0.7\torders\n0.0.0.0 ads\n"
	assert.Equal(t, []string{"web1.example", "web1", "orders"}, namesLeadingTo(own, hosts))
}
