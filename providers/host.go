package providers

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"
)

// HostNames returns every address and name by which an entry may mean this host.
func HostNames() ([]string, error) {
	own, err := interfaceAddresses()
	if err != nil {
		return nil, err
	}
	hostname, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	hosts, err := os.ReadFile("/etc/hosts")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	names := namesLeadingTo(own, string(hosts))
	if !slices.Contains(names, hostname) {
		// Only DNS can know the full name, and many hosts have none.
		ctx, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
		defer cancel()
		if full, err := net.DefaultResolver.LookupCNAME(ctx, hostname); err == nil && strings.HasPrefix(full, hostname+".") {
			names = append(names, strings.TrimSuffix(full, "."))
		}
	}
	names = append(names, hostname, "localhost")
	for _, addr := range own {
		names = append(names, addr.String())
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// ownAddresses are the addresses of our network interfaces.
type ownAddresses []netip.Addr

func (own ownAddresses) has(addr netip.Addr) bool {
	return addr.IsLoopback() || slices.Contains(own, addr)
}

func interfaceAddresses() (ownAddresses, error) {
	addrs, err := net.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("list this host's addresses: %w", err)
	}
	var own ownAddresses
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			own = append(own, prefix.Addr().Unmap())
		}
	}
	return own, nil
}

// namesLeadingTo returns the names that a hosts file gives to our addresses.
func namesLeadingTo(own ownAddresses, hosts string) []string {
	var names []string
	for line := range strings.Lines(hosts) {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		if addr, err := netip.ParseAddr(fields[0]); err == nil && own.has(addr.Unmap().WithZone("")) {
			names = append(names, fields[1:]...)
		}
	}
	return names
}
