package providers

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"unsafe"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// TCP states, and the sets of them that a query takes.
const (
	stateEstablished = 1
	stateSynRecv     = 3
	stateFinWait1    = 4
	stateFinWait2    = 5
	stateTimeWait    = 6
	stateCloseWait   = 8
	stateLastAck     = 9
	stateListen      = 10
	stateClosing     = 11

	listening  = 1 << stateListen
	finSent    = 1<<stateFinWait1 | 1<<stateFinWait2 | 1<<stateLastAck | 1<<stateClosing
	finArrived = 1<<stateCloseWait | 1<<stateLastAck | 1<<stateClosing
	connected  = 1<<stateSynRecv | 1<<stateEstablished | finSent | finArrived
)

// The layout of linux/inet_diag.h.
const (
	requestSize = 56 // struct inet_diag_req_v2
	replySize   = 72 // struct inet_diag_msg

	attrBytecode  = 1  // INET_DIAG_REQ_BYTECODE
	attrInfo      = 2  // INET_DIAG_INFO
	attrV6Only    = 11 // INET_DIAG_SKV6ONLY
	opSourceIs    = 7  // INET_DIAG_BC_S_COND
	timerTimeWait = 3  // of idiag_timer

	// maxDatagram is the most that the kernel puts in one netlink datagram.
	maxDatagram = 32 << 10
)

var native = binary.NativeEndian

// socket is one row of the kernel's TCP table. Addresses are unmapped.
type socket struct {
	cookie        uint64
	state         uint8
	v6only        bool
	local, remote netip.AddrPort
	device        uint32
	// inode is 0 if no process holds it: not yet accepted, or already closed.
	uid, inode uint32
	// unread and unacked count a FIN as one byte, and so does received.
	unread, unacked          uint32
	received, sent           uint64
	segments                 uint32
	sinceReceived, sinceSent uint32 // milliseconds
}

func (s socket) in(states uint32) bool { return states&(1<<s.state) != 0 }

// query selects sockets in the kernel. A zero field matches anything.
type query struct {
	states                uint32
	localPort, remotePort uint16
	local                 netip.Addr
	counters              bool
}

// table reads the TCP sockets of one network namespace.
type table struct {
	ns   netns
	conn *netlink.Conn
}

func dialNetlink(ns netns, family int) (conn *netlink.Conn, err error) {
	err = ns.inside(func() (err error) {
		conn, err = netlink.Dial(family, &netlink.Config{MessageBufferSize: maxDatagram})
		return err
	})
	return conn, err
}

func openTable(ns netns) (*table, error) {
	conn, err := dialNetlink(ns, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, fmt.Errorf("open the socket table: %w", err)
	}
	return &table{ns: ns, conn: conn}, nil
}

func (t *table) close() error { return t.conn.Close() }

// dumpOnce is dump for a caller that has only one question.
func dumpOnce(ns netns, q query) ([]socket, error) {
	t, err := openTable(ns)
	if err != nil {
		return nil, err
	}
	defer t.close()
	return t.dump(q)
}

// dump lists both families, because IPv4 clients of a dual-stack listener show
// only under IPv6. It is not atomic: under churn it can miss a socket.
func (t *table) dump(q query) ([]socket, error) {
	var all []socket
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		request := q.encode(family)
		if q.local.IsValid() {
			request = append(request, sourceFilter(q.local)...)
		}
		var err error
		if all, err = t.ask(all, netlink.Dump, request); err != nil {
			return nil, fmt.Errorf("read the socket table: %w", err)
		}
	}
	return all, nil
}

// has is lookUp for a caller to whom a failure means no.
func (t *table) has(local, remote netip.AddrPort) bool {
	there, _ := t.lookUp(local, remote, 0)
	return there
}

// lookUp reports whether one connection is in the table, without walking it. One
// that is bound to a device, as in a VRF, is found only under that device.
func (t *table) lookUp(local, remote netip.AddrPort, device uint32) (bool, error) {
	q := query{states: connected, localPort: local.Port(), remotePort: remote.Port()}
	request := q.encode(familyOf(local.Addr()))
	copy(request[12:], local.Addr().AsSlice())
	copy(request[28:], remote.Addr().AsSlice())
	native.PutUint32(request[44:], device)
	native.PutUint64(request[48:], ^uint64(0)) // INET_DIAG_NOCOOKIE
	// For a connection that it does not have, the kernel offers the listener.
	found, err := t.ask(nil, 0, request)
	if errors.Is(err, unix.ENOENT) {
		return false, nil
	}
	return len(found) == 1 && found[0].remote == remote && found[0].state != stateTimeWait, err
}

func (t *table) ask(into []socket, flags netlink.HeaderFlags, request []byte) ([]socket, error) {
	replies, err := t.conn.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: netlink.Request | flags},
		Data:   request,
	})
	if err != nil {
		return nil, err
	}
	for _, reply := range replies {
		if reply.Header.Type != unix.SOCK_DIAG_BY_FAMILY {
			continue
		}
		s, err := parseSocket(reply.Data)
		if err != nil {
			return nil, err
		}
		into = append(into, s)
	}
	return into, nil
}

func familyOf(addr netip.Addr) uint8 {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func (q query) encode(family uint8) []byte {
	b := make([]byte, requestSize)
	b[0], b[1] = family, unix.IPPROTO_TCP
	if q.counters {
		b[2] = 1 << (attrInfo - 1)
	}
	native.PutUint32(b[4:], q.states)
	binary.BigEndian.PutUint16(b[8:], q.localPort)
	binary.BigEndian.PutUint16(b[10:], q.remotePort)
	return b
}

// sourceFilter is a bytecode attribute that keeps the sockets on one local
// address. The kernel matches an IPv4 address against its mapped form too.
func sourceFilter(addr netip.Addr) []byte {
	size := 12 + addr.BitLen()/8
	b := native.AppendUint16(nil, uint16(unix.SizeofNlAttr+size))
	b = native.AppendUint16(b, attrBytecode)
	// struct inet_diag_bc_op: a jump to the end accepts, and one past it rejects.
	b = native.AppendUint16(append(b, opSourceIs, uint8(size)), uint16(size+4))
	// struct inet_diag_hostcond, with any port.
	b = native.AppendUint32(append(b, familyOf(addr), uint8(addr.BitLen()), 0, 0), ^uint32(0))
	return append(b, addr.AsSlice()...)
}

var errMalformedSocket = errors.New("malformed sock_diag message")

func parseSocket(b []byte) (socket, error) {
	if len(b) < replySize {
		return socket{}, errMalformedSocket
	}
	end := func(port, addr []byte) netip.AddrPort {
		ip := netip.AddrFrom16([16]byte(addr)).Unmap()
		if b[0] == unix.AF_INET {
			ip = netip.AddrFrom4([4]byte(addr))
		}
		return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(port))
	}
	s := socket{
		state:   b[1],
		local:   end(b[4:], b[8:]),
		remote:  end(b[6:], b[24:]),
		device:  native.Uint32(b[40:]),
		cookie:  uint64(native.Uint32(b[44:])) | uint64(native.Uint32(b[48:]))<<32,
		unread:  native.Uint32(b[56:]),
		unacked: native.Uint32(b[60:]),
		uid:     native.Uint32(b[64:]),
		inode:   native.Uint32(b[68:]),
	}
	if b[2] == timerTimeWait {
		s.state = stateTimeWait // It may claim FIN_WAIT2, but the socket has ended.
	}
	// netlink.AttributeDecoder would allocate for every attribute of every socket.
	for rest := b[replySize:]; len(rest) >= unix.SizeofNlAttr; {
		size := int(native.Uint16(rest))
		if size < unix.SizeofNlAttr || size > len(rest) {
			return socket{}, errMalformedSocket
		}
		switch value := rest[unix.SizeofNlAttr:size]; native.Uint16(rest[2:]) {
		case attrInfo:
			s.setCounters(value)
		case attrV6Only:
			s.v6only = len(value) > 0 && value[0] != 0
		}
		rest = rest[min(len(rest), (size+3)&^3):]
	}
	return s, nil
}

// setCounters reads a struct tcp_info, whose length depends on the kernel.
func (s *socket) setCounters(b []byte) {
	var info unix.TCPInfo
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&info)), unsafe.Sizeof(info)), b)
	s.received, s.segments = info.Bytes_received, info.Data_segs_in
	s.sinceReceived, s.sinceSent = info.Last_data_recv, info.Last_data_sent
	s.sent = info.Bytes_sent - info.Bytes_retrans
	if uintptr(len(b)) <= unsafe.Offsetof(info.Bytes_retrans) { // before Linux 4.19
		s.sent = info.Bytes_acked
	}
}

// listenersFor returns the listeners among which the kernel shares connections
// to addr: those bound to it or, if there are none, to the nearest wildcard.
func listenersFor(sockets []socket, addr netip.AddrPort) []socket {
	binds := []netip.Addr{addr.Addr(), netip.IPv6Unspecified()}
	if addr.Addr().Is4() {
		binds = []netip.Addr{addr.Addr(), netip.IPv4Unspecified(), netip.IPv6Unspecified()}
	}
	for _, bind := range binds {
		var found []socket
		for _, s := range sockets {
			if s.in(listening) && s.local == netip.AddrPortFrom(bind, addr.Port()) && (!s.v6only || addr.Addr().Is6()) {
				found = append(found, s)
			}
		}
		if found != nil {
			return found
		}
	}
	return nil
}
