package providers

import (
	"bytes"
	"cmp"
	"fmt"
	"iter"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// descriptors is the open /proc/PID/fd of one process.
type descriptors struct{ dir int }

func openDescriptors(pid int) (descriptors, error) {
	path := fmt.Sprintf("/proc/%d/fd", pid)
	if _, err := unix.Readlink(fmt.Sprintf("/proc/%d/cwd", pid), make([]byte, 1)); err == unix.ENOENT {
		// Once the first thread has ended, only the others show the descriptors.
		if threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid)); len(threads) > 1 {
			other := slices.IndexFunc(threads, func(t os.DirEntry) bool { return t.Name() != strconv.Itoa(pid) })
			path = fmt.Sprintf("/proc/%d/task/%s/fd", pid, threads[other].Name())
		}
	} else if err == unix.EACCES {
		return descriptors{}, fmt.Errorf("read the descriptors of process %d (needs CAP_SYS_PTRACE): %w", pid, err)
	}
	dir, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return descriptors{}, fmt.Errorf("read the descriptors of process %d: %w", pid, err)
	}
	return descriptors{dir}, nil
}

func (d descriptors) close() { _ = unix.Close(d.dir) }

// numbers yields the descriptors in rising order. It reads few at a time, since
// the kernel does work for each one listed and most callers stop early.
func (d descriptors) numbers() iter.Seq[string] {
	return func(yield func(string) bool) {
		var buf [2048]byte
		var names []string
		for {
			n, err := unix.ReadDirent(d.dir, buf[:])
			if err != nil || n <= 0 {
				return
			}
			_, _, names = unix.ParseDirent(buf[:n], -1, names[:0])
			for _, name := range names {
				if !yield(name) {
					return
				}
			}
		}
	}
}

// socketAt returns the inode of the socket behind a descriptor, or 0.
func (d descriptors) socketAt(number string) uint32 {
	var buf [32]byte
	n, err := unix.Readlinkat(d.dir, number, buf[:])
	if err != nil {
		return 0
	}
	digits, ok := bytes.CutPrefix(buf[:n], []byte("socket:["))
	if !ok {
		return 0
	}
	inode, _ := strconv.ParseUint(string(bytes.TrimSuffix(digits, []byte("]"))), 10, 32)
	return uint32(inode)
}

func byInode(sockets []socket) map[uint32]socket {
	index := make(map[uint32]socket, len(sockets))
	for _, s := range sockets {
		if s.inode != 0 {
			index[s.inode] = s
		}
	}
	return index
}

// heldBy returns those of the wanted sockets that a process holds.
func heldBy(pid int, wanted map[uint32]socket) ([]socket, error) {
	d, err := openDescriptors(pid)
	if err != nil {
		return nil, err
	}
	defer d.close()
	var held []socket
	seen := map[uint32]bool{}
	for number := range d.numbers() {
		if len(held) == len(wanted) {
			break
		}
		if s, ok := wanted[d.socketAt(number)]; ok && !seen[s.inode] {
			seen[s.inode] = true
			held = append(held, s)
		}
	}
	return held, nil
}

// holders maps a socket's inode to the processes that hold it.
type holders map[uint32][]Process

// lowDescriptors is how many of each process's descriptors are always looked at.
const lowDescriptors = 128

// findHolders looks for the sockets in every process but the service manager.
//
// A listener is nearly always among a process's first descriptors, and keeps its
// number across a fork. So a process with many is read to the end only for the
// sockets that turned up nowhere else.
func findHolders(sockets []socket) holders {
	missing := byInode(sockets)
	if len(missing) == 0 {
		return nil
	}
	wanted, found := byInode(sockets), holders{}
	note := func(pid int, inode uint32) bool {
		if _, ok := wanted[inode]; !ok {
			return false
		}
		p, stat, err := identify(pid)
		if err != nil || stat.Comm == "systemd" {
			return false
		}
		if !slices.Contains(found[inode], p) {
			found[inode] = append(found[inode], p)
		}
		return true
	}

	var large []int
	for _, pid := range allPIDs() {
		d, err := openDescriptors(pid)
		if err != nil {
			continue
		}
		read := 0
		for number := range d.numbers() {
			if read++; read > lowDescriptors {
				large = append(large, pid)
				break
			}
			if inode := d.socketAt(number); note(pid, inode) {
				delete(missing, inode)
			}
		}
		d.close()
	}
	if len(missing) == 0 {
		return found
	}
	for _, pid := range large {
		held, _ := heldBy(pid, missing)
		for _, s := range held {
			note(pid, s.inode)
		}
	}
	return found
}

// of returns the holders of any of the sockets, oldest first.
func (h holders) of(sockets []socket) []Process {
	var all []Process
	for _, s := range sockets {
		all = append(all, h[s.inode]...)
	}
	slices.SortFunc(all, func(a, b Process) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.PID, b.PID))
	})
	return slices.Compact(all)
}
