package harness

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/integration/servers"
	"github.com/bowout/bowout/integration/stock"
)

// nacosGRPC is how far above a Nacos server's port its gRPC port is.
const nacosGRPC = 1000

// Link is the network between one process and its registries.
type Link struct {
	// From, if set, is the address that the registries see.
	From net.IP

	// flowing is held for writing while the link is cut.
	flowing sync.RWMutex

	mu    sync.Mutex
	conns map[net.Conn]bool
}

// Through returns a URL that leads to the registry by way of the link.
func (l *Link) Through(t testing.TB, url string) string {
	scheme, hosts, path := stock.SplitURL(url)
	for i, host := range hosts {
		target, port := netip.MustParseAddrPort(host), servers.Port(t, nacosGRPC)
		l.forward(t, port, target)
		if scheme == "nacos" {
			l.forward(t, port+nacosGRPC, netip.AddrPortFrom(target.Addr(), target.Port()+nacosGRPC))
		}
		hosts[i] = fmt.Sprint("127.0.0.1:", port)
	}
	return scheme + "://" + strings.Join(hosts, ",") + path
}

func (l *Link) forward(t testing.TB, port int, target netip.AddrPort) {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go l.relay(near, target)
		}
	}()
}

func (l *Link) relay(near net.Conn, target netip.AddrPort) {
	defer near.Close()
	far, err := net.DialTCP("tcp", &net.TCPAddr{IP: l.From}, net.TCPAddrFromAddrPort(target))
	if err != nil {
		return
	}
	l.track(near, true)
	defer l.track(near, false)
	go func() {
		_, _ = io.Copy(gated{l, far}, near) // However it ends, the connection is over.
		far.Close()
	}()
	_, _ = io.Copy(gated{l, near}, far)
}

func (l *Link) track(c net.Conn, open bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conns == nil {
		l.conns = map[net.Conn]bool{}
	}
	if l.conns[c] = true; !open {
		delete(l.conns, c)
	}
}

// Cut holds back all data until heal is called. What was sent meanwhile then
// arrives late, after its sender may have given up on it.
func (l *Link) Cut() (heal func()) {
	l.flowing.Lock()
	return l.flowing.Unlock
}

// Reset breaks every open connection.
func (l *Link) Reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for c := range l.conns {
		c.Close()
	}
}

type gated struct {
	link *Link
	to   io.Writer
}

func (g gated) Write(p []byte) (int, error) {
	g.link.flowing.RLock()
	g.link.flowing.RUnlock() //nolint:staticcheck // Passing the lock is the point; a slow write must not hold up a cut.
	return g.to.Write(p)
}
