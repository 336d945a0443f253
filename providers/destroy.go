package providers

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"syscall"

	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

const (
	// eventBuffer is asked of the kernel, which may grant less.
	eventBuffer = 4 << 20
	// maxEvents is how many are kept between two samples.
	maxEvents = 1 << 16
)

// destroyFeed collects the kernel's reports of TCP sockets that have ended. They
// are the only trace of a connection that came and went between two dumps.
type destroyFeed struct {
	conn *netlink.Conn
	raw  syscall.RawConn

	mu     sync.Mutex
	buf    [2048]byte
	events []socket
	lost   bool
}

func openDestroyFeed(ns netns, bound netip.AddrPort) (*destroyFeed, error) {
	filter, err := destroyFilter(bound)
	if err != nil {
		return nil, err
	}
	conn, err := dialNetlink(ns, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	raw, err := conn.SyscallConn()
	err = errors.Join(err, conn.SetBPF(filter), conn.SetReadBuffer(eventBuffer),
		conn.JoinGroup(unix.SKNLGRP_INET_TCP_DESTROY), conn.JoinGroup(unix.SKNLGRP_INET6_TCP_DESTROY))
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("subscribe to closed connections: %w", err)
	}
	f := &destroyFeed{conn: conn, raw: raw}
	go func() {
		_ = raw.Read(func(fd uintptr) bool { // until close
			f.drain(fd)
			return false
		})
	}()
	return f, nil
}

// destroyFilter keeps the events of one local port and, unless it is a wildcard, address.
func destroyFilter(bound netip.AddrPort) ([]bpf.RawInstruction, error) {
	const family, port, address = unix.SizeofNlMsghdr, unix.SizeofNlMsghdr + 4, unix.SizeofNlMsghdr + 8
	drop, keep := bpf.RetConstant{}, bpf.RetConstant{Val: maxDatagram}
	program := []bpf.Instruction{
		bpf.LoadAbsolute{Off: port, Size: 2},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(bound.Port()), SkipTrue: 1},
		drop,
	}
	if addr := bound.Addr(); !addr.IsUnspecified() {
		// Compare the last four bytes, which are the whole of an IPv4 address.
		b := addr.As16()
		program = append(program,
			bpf.LoadAbsolute{Off: family, Size: 1},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.AF_INET, SkipFalse: 2},
			bpf.LoadAbsolute{Off: address, Size: 4},
			bpf.Jump{Skip: 1},
			bpf.LoadAbsolute{Off: address + 12, Size: 4},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: binary.BigEndian.Uint32(b[12:]), SkipTrue: 1},
			drop,
		)
	}
	return bpf.Assemble(append(program, keep))
}

// drain reads what the kernel has queued. Each datagram holds one event.
func (f *destroyFeed) drain(fd uintptr) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for range maxEvents {
		n, err := unix.Read(int(fd), f.buf[:])
		if errors.Is(err, unix.EAGAIN) {
			return
		}
		if err != nil || n < unix.SizeofNlMsghdr { // ENOBUFS, if the queue overflowed
			f.lost = true
			continue
		}
		s, err := parseSocket(f.buf[unix.SizeofNlMsghdr:n])
		if err != nil || len(f.events) >= maxEvents {
			f.lost = true
			continue
		}
		f.events = append(f.events, s)
	}
}

// take returns the events since it was last called, and whether any were lost.
func (f *destroyFeed) take() (events []socket, lost bool, err error) {
	if err := f.raw.Control(f.drain); err != nil {
		return nil, false, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	events, lost = f.events, f.lost
	f.events, f.lost = nil, false
	return events, lost, nil
}
