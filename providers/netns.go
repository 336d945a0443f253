package providers

import (
	"fmt"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// netns is a network namespace. The zero value is our own.
type netns struct {
	inode uint64
	pid   int // of a process in it
}

const ownNetnsPath = "/proc/thread-self/ns/net"

var ownNetnsInode = sync.OnceValues(func() (uint64, error) { return inodeOf(ownNetnsPath) })

func (ns netns) foreign() bool { return ns.inode != 0 }

func (ns netns) path() string { return fmt.Sprintf("/proc/%d/ns/net", ns.pid) }

func netnsOf(pid int) (netns, error) {
	own, err := ownNetnsInode()
	if err != nil {
		return netns{}, err
	}
	ns := netns{pid: pid}
	if ns.inode, err = inodeOf(ns.path()); err != nil || ns.inode == own {
		return netns{}, err
	}
	return ns, nil
}

// foreignNamespaces returns the other namespaces that have a process we may inspect.
func foreignNamespaces() []netns {
	var all []netns
	seen := map[uint64]bool{}
	for _, pid := range allPIDs() {
		if ns, err := netnsOf(pid); err == nil && ns.foreign() && !seen[ns.inode] {
			seen[ns.inode] = true
			all = append(all, ns)
		}
	}
	return all
}

// inside runs open in ns. A socket that it creates stays in that namespace.
func (ns netns) inside(open func() error) error {
	if !ns.foreign() {
		return open()
	}
	target, err := os.Open(ns.path())
	if err != nil {
		return err
	}
	defer target.Close()
	var st unix.Stat_t
	if err := unix.Fstat(int(target.Fd()), &st); err != nil || st.Ino != ns.inode {
		return fmt.Errorf("process %d has left its network namespace", ns.pid)
	}

	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		home, err := os.Open(ownNetnsPath)
		if err == nil {
			defer home.Close()
			err = unix.Setns(int(target.Fd()), unix.CLONE_NEWNET)
		}
		if err != nil {
			runtime.UnlockOSThread()
			result <- fmt.Errorf("enter the network namespace of process %d (needs CAP_SYS_ADMIN): %w", ns.pid, err)
			return
		}
		err = open()
		// A thread that cannot go home stays locked, and so ends with the goroutine.
		if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}
