package registry

import (
	"net"
	"net/netip"
	"slices"
	"strings"
)

// Hosts is a sorted set of IP addresses and host names.
type Hosts []string

// NewHosts returns the set of the given addresses and names.
func NewHosts(names ...string) Hosts {
	hosts := make(Hosts, len(names))
	for i, name := range names {
		hosts[i] = canonicalHost(name)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// Has reports whether host, however it is spelled, is in the set.
func (h Hosts) Has(host string) bool {
	_, found := slices.BinarySearch(h, canonicalHost(host))
	return found
}

// HasAddress reports whether the host of a host:port pair is in the set.
func (h Hosts) HasAddress(address string) bool {
	host, _, err := net.SplitHostPort(address)
	return err == nil && h.Has(host)
}

// CanonicalAddress spells a host:port pair in the one way used for comparing.
func CanonicalAddress(address string) string {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return address
	}
	return net.JoinHostPort(canonicalHost(host), port)
}

func canonicalHost(host string) string {
	if ip, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		return ip.Unmap().WithZone("").String()
	}
	return strings.ToLower(strings.TrimSuffix(host, "."))
}
