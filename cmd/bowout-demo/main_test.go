package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/internal/child"
)

// The demo runs as a user would run it, and so does each command that it offers.
func TestDemo(t *testing.T) {
	bin, tmp := t.TempDir(), t.TempDir()
	out, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", bin, ".", "../bowout").CombinedOutput()
	require.NoError(t, err, "%s", out)
	env := append(os.Environ(), "PATH="+bin+":"+os.Getenv("PATH"), "TMPDIR="+tmp)

	cmd := exec.Command(filepath.Join(bin, "bowout-demo"), "--stay")
	cmd.Env = env
	demo, err := child.Start(cmd, nil)
	require.NoError(t, err)
	defer demo.Kill()
	await := func(text string) {
		t.Helper()
		require.Eventually(t, func() bool { return demo.Exited() || strings.Contains(demo.Log(), text) }, 5*time.Minute, 100*time.Millisecond)
		require.Contains(t, demo.Log(), text)
	}

	await("Ctrl-C")
	require.Regexp(t, `deregister, kill +[1-9]\d* +[1-9]\d* `, demo.Log(), "the control must lose requests")
	require.Regexp(t, `bowout offline, kill +[1-9]\d* +0 `, demo.Log())

	offered := regexp.MustCompile(`(?m)^  \w.*$`).FindAllString(demo.Log(), -1)
	require.Len(t, offered, 6)
	for _, line := range offered[1:] {
		shell := exec.Command("sh", "-ec", offered[0]+"\n"+line)
		shell.Env = env
		out, err := shell.CombinedOutput()
		require.NoError(t, err, "%s\n%s", line, out)
		require.Contains(t, string(out), "orders", line)
		if strings.Contains(line, "--reason") {
			await("no calls")
		}
	}
	require.NotRegexp(t, `[1-9]\d* lost`, demo.Log())

	demo.Signal(syscall.SIGINT)
	require.Zero(t, demo.Wait(), demo.Log())
	left, err := os.ReadDir(tmp)
	require.NoError(t, err)
	require.Empty(t, left)
}
