package httpapi

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/gofrs/flock"

	"github.com/bowout/bowout/agent/api"
)

// ListenUnix listens on a socket that anyone may connect to: what a caller may do
// depends on its credentials. It replaces a stale socket, and nothing else.
func ListenUnix(path string) (net.Listener, error) {
	if limit := len(syscall.RawSockaddrUnix{}.Path) - 1; len(path) > limit {
		return nil, api.Errorf(api.BadUsage, "socket %s is longer than the kernel's %d bytes: choose a shorter path", path, limit)
	}
	l, err := listenUnix(path)
	if err != nil {
		return nil, api.Errorf(api.BadUsage, "cannot listen on %s (%v): set `socket` to a free path that this user may write", path, err)
	}
	return l, nil
}

func listenUnix(path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	// Without the lock, two agents could each find the socket stale, and the second
	// would remove the first one's new socket.
	lock := flock.New(path + ".lock")
	if locked, err := lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, errors.New("another agent is starting there")
	}
	defer lock.Close()

	if err := removeStale(path); err != nil {
		return nil, err
	}
	l, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o666); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func removeStale(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return errors.New("it exists and is not a socket")
	}
	conn, err := net.Dial("unix", path)
	switch {
	case err == nil:
		conn.Close()
		return errors.New("another agent is running there")
	case errors.Is(err, syscall.ECONNREFUSED):
		return os.Remove(path)
	}
	return err
}
