package httpapi

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"os/user"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// peer is what the kernel says of a connection's other end.
type peer struct {
	// cred, groups and name are set on the Unix socket, and remote on TCP.
	cred   *unix.Ucred
	groups []uint32
	name   string
	remote netip.AddrPort
}

// peerListener finds out who made each connection, and closes at once those that
// are over quota, so that nobody can use up the agent's descriptors.
type peerListener struct {
	net.Listener
	server *Server
}

type peerConn struct {
	net.Conn
	peer    peer
	release func()
}

func (c *peerConn) Close() error {
	c.release()
	return c.Conn.Close()
}

func (l peerListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if p, err := peerOf(conn); err == nil {
			if release, ok := l.server.connections.take(l.server.access.Load().connectionShares(p)...); ok {
				return &peerConn{Conn: conn, peer: p, release: release}, nil
			}
		}
		conn.Close()
	}
}

type peerKey struct{}

func withPeer(ctx context.Context, conn net.Conn) context.Context {
	if t, ok := conn.(*tls.Conn); ok {
		conn = t.NetConn()
	}
	return context.WithValue(ctx, peerKey{}, conn.(*peerConn).peer)
}

func peerOf(conn net.Conn) (p peer, err error) {
	local, ok := conn.(*net.UnixConn)
	if !ok {
		remote, err := netip.ParseAddrPort(conn.RemoteAddr().String())
		return peer{remote: remote}, err
	}
	raw, err := local.SyscallConn()
	if err != nil {
		return p, err
	}
	controlErr := raw.Control(func(fd uintptr) {
		p.cred, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		p.groups = peerGroups(fd)
	})
	if err := errors.Join(err, controlErr); err != nil {
		return p, err
	}
	p.groups = append(p.groups, p.cred.Gid)
	uid := strconv.FormatUint(uint64(p.cred.Uid), 10)
	p.name = "uid " + uid
	if u, err := user.LookupId(uid); err == nil {
		p.name = u.Username
	}
	return p, nil
}

// peerGroups returns the supplementary groups that the peer had when it connected,
// which unlike /etc/group covers LDAP, containers and systemd. On failure there
// are none, which can only lower the caller's rights.
func peerGroups(fd uintptr) []uint32 {
	const gidSize = 4
	groups := make([]uint32, 32)
	for {
		size := uint32(len(groups) * gidSize)
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_PEERGROUPS,
			uintptr(unsafe.Pointer(&groups[0])), uintptr(unsafe.Pointer(&size)), 0)
		switch errno {
		case 0:
			return groups[:size/gidSize]
		case unix.ERANGE: // size is now what it takes
			groups = make([]uint32, size/gidSize)
		default:
			return nil
		}
	}
}
