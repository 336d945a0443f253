package agent

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/bowout/bowout/notify"
	"github.com/bowout/bowout/providers"
	"github.com/bowout/bowout/registry"
)

// machine is this host. It implements notify.Machine.
type machine struct {
	a *Agent

	mu    sync.Mutex
	names []string
	read  time.Time
}

// own returns the addresses and names under which entries count as this host's.
func (m *machine) own() (registry.Hosts, error) {
	if declared := m.a.cfg.Load().Addresses; len(declared) > 0 {
		return registry.NewHosts(declared...), nil
	}
	names, err := m.actual()
	return registry.NewHosts(names...), err
}

func (m *machine) actual() (_ []string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.read) > time.Second {
		if m.names, err = providers.HostNames(); err == nil {
			m.read = time.Now()
		}
	}
	return m.names, err
}

// Hosts returns everything that this host's connections may come from.
func (m *machine) Hosts() registry.Hosts {
	names, err := m.actual()
	if err != nil {
		m.a.log.Warn("cannot list this host's addresses", "error", err)
	}
	return registry.NewHosts(slices.Concat(names, m.a.cfg.Load().Addresses)...)
}

func (m *machine) Alive(p notify.Process) bool { return providers.Process(p).Alive() }

func (m *machine) Connections(processes []notify.Process, address string) []netip.AddrPort {
	seen := map[notify.Process]bool{{}: true}
	var owners []providers.Process
	for _, p := range processes {
		if !seen[p] {
			seen[p], owners = true, append(owners, providers.Process(p))
		}
	}
	owned, err := providers.Outgoing(owners, uint16(portOf(address)))
	if err != nil {
		m.a.log.Warn("cannot list the connections of subscribers", "error", err)
	}
	target, notLiteral := netip.ParseAddrPort(registry.CanonicalAddress(address))
	var ends []netip.AddrPort
	var translated []uint16
	for _, connections := range owned {
		for _, c := range connections {
			if notLiteral == nil && c.Remote != target {
				continue
			}
			if ends = append(ends, c.Local); c.Foreign {
				translated = append(translated, c.Local.Port())
			}
		}
	}
	if len(translated) == 0 {
		return ends
	}
	// Masquerading gives a container's connection our address, and keeps its port if it can.
	for _, host := range m.Hosts() {
		if ip, err := netip.ParseAddr(host); err == nil && !ip.IsLoopback() && !ip.IsLinkLocalUnicast() {
			for _, port := range translated {
				ends = append(ends, netip.AddrPortFrom(ip, port))
			}
		}
	}
	return ends
}

// portOf returns the port of a host:port pair, or 0.
func portOf(address string) int {
	_, text, _ := net.SplitHostPort(address)
	port, _ := strconv.Atoi(text)
	return port
}
