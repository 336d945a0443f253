package providers

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const roleVariable = "PROVIDERS_TEST_ROLE"

// init plays the role that needs the first thread, on which it always runs.
func init() {
	if os.Getenv(roleVariable) != "headless" {
		return
	}
	go func() { play("serve") }()
	runtime.LockOSThread()
	_, _, _ = unix.Syscall(unix.SYS_EXIT, 0, 0, 0)
}

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		play(role)
	}
	os.Exit(m.Run())
}

// play is the test binary as another process. It prints a line when it is ready,
// and exits at the end of its input.
func play(role string) {
	must := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	var keep []io.Closer
	switch role {
	case "dial":
		conn, err := net.Dial("tcp", os.Args[1])
		must(err)
		keep = append(keep, conn)
		fmt.Println(conn.LocalAddr())
	default:
		if role == "stubborn" {
			signal.Ignore(syscall.SIGTERM)
		}
		for i := 0; role == "crowded" && i < 3*lowDescriptors; i++ {
			_, err := unix.Dup(0)
			must(err)
		}
		l, err := net.Listen("tcp", "127.0.0.1:0")
		must(err)
		keep = append(keep, l)
		fmt.Println(l.Addr())
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	runtime.KeepAlive(keep)
	os.Exit(0)
}

// actor is a process of the test's own. Nobody waits for it before the test ends.
type actor struct {
	Process
	cmd  *exec.Cmd
	line string // the first that it printed
}

func start(t testing.TB, cmd *exec.Cmd) actor {
	t.Helper()
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = stdin.Close()
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	p, err := ProcessOf(cmd.Process.Pid)
	require.NoError(t, err)
	return actor{Process: p, cmd: cmd, line: strings.TrimSpace(line)}
}

func cast(t testing.TB, role string, args ...string) actor {
	t.Helper()
	return castAs(t, os.Args[0], role, args...)
}

func castAs(t testing.TB, program, role string, args ...string) actor {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), roleVariable+"="+role)
	return start(t, cmd)
}

// renamed returns a path at which the test binary runs under another name.
func renamed(t *testing.T, name string) string {
	t.Helper()
	binary, err := os.Executable()
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.Symlink(binary, path))
	return path
}

func shell(t testing.TB, script string, inherit ...*os.File) actor {
	t.Helper()
	cmd := exec.Command("sh", "-c", script)
	cmd.ExtraFiles = inherit
	return start(t, cmd)
}

// named returns the process with a pid given as text, and kills it after the test.
func named(t testing.TB, text string) Process {
	t.Helper()
	pid, err := strconv.Atoi(strings.TrimSpace(text))
	require.NoError(t, err)
	p, err := ProcessOf(pid)
	require.NoError(t, err)
	t.Cleanup(func() { _ = p.signal(syscall.SIGKILL) })
	return p
}

func self(t testing.TB) Process {
	t.Helper()
	p, err := ProcessOf(os.Getpid())
	require.NoError(t, err)
	return p
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(5 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "timed out waiting until %s", what)
	}
}

func listen(t testing.TB, address string) *net.TCPListener {
	t.Helper()
	l, err := net.Listen("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l.(*net.TCPListener)
}

func dial(t testing.TB, address string) *net.TCPConn {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.TCPConn)
}

func accept(t testing.TB, l *net.TCPListener) *net.TCPConn {
	t.Helper()
	conn, err := l.AcceptTCP()
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func portOf(l net.Listener) int { return l.Addr().(*net.TCPAddr).Port }

func inspect(t testing.TB, address string) Endpoint {
	t.Helper()
	return Inspect(t.Context(), []string{address})[0]
}
