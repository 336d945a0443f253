package etcd

import (
	"encoding/json"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/bowout/bowout/registry"
	"github.com/bowout/bowout/registry/internal/mention"
)

// layout is how one framework writes its entries.
type layout struct {
	name string
	// addresses returns where a record sends consumers, or nil if it is not in this layout.
	addresses func(key string, value []byte, leased bool) []string
	// standIn is what a mark leaves under the key, or nil if it deletes the key.
	// Where consumers allow one, it lets an owner's own delete be seen.
	standIn []byte
}

const unknownLayout = "etcd/unknown"

var layouts = []layout{
	{name: "etcd/grpc", addresses: grpcAddresses},
	// go-zero puts a deleted key straight back.
	{name: "etcd/go-zero", addresses: goZeroAddresses, standIn: []byte{}},
	// Kratos passes over an instance of another name, and fails on what is not JSON.
	{name: "etcd/kratos", addresses: kratosAddresses, standIn: []byte(`{"name":"bowout-offline","endpoints":[]}`)},
}

// recognize returns a record's layout and addresses, or nil.
func recognize(key string, value []byte, leased bool) (*layout, []string) {
	if service(key) != "" {
		for i, l := range layouts {
			if addresses := l.addresses(key, value, leased); addresses != nil {
				return &layouts[i], addresses
			}
		}
	}
	return nil, nil
}

// service returns a key up to its last slash.
func service(key string) string { return key[:max(0, strings.LastIndexByte(key, '/'))] }

// grpcAddresses wants the exact field names and no others, so that a mark never
// deletes a setting that merely has an "addr".
func grpcAddresses(_ string, value []byte, _ bool) []string {
	var fields map[string]json.RawMessage
	var address string
	if json.Unmarshal(value, &fields) != nil || json.Unmarshal(fields["Addr"], &address) != nil || !mention.IsAddress(address) {
		return nil
	}
	for name := range fields {
		if name != "Op" && name != "Addr" && name != "Metadata" {
			return nil
		}
	}
	return []string{address}
}

// goZeroAddresses wants a lease, which tells an entry from a numbered setting.
func goZeroAddresses(key string, value []byte, leased bool) []string {
	if _, err := strconv.ParseInt(key[len(service(key))+1:], 10, 64); err != nil || !leased || !mention.IsAddress(string(value)) {
		return nil
	}
	return []string{string(value)}
}

func kratosAddresses(key string, value []byte, _ bool) (addresses []string) {
	var instance struct {
		ID, Name  string
		Endpoints []string
	}
	if json.Unmarshal(value, &instance) != nil || instance.Name == "" || !strings.HasSuffix(key, "/"+instance.Name+"/"+instance.ID) {
		return nil
	}
	for _, endpoint := range instance.Endpoints {
		if u, err := url.Parse(endpoint); err == nil && mention.IsAddress(u.Host) && !slices.Contains(addresses, u.Host) {
			addresses = append(addresses, u.Host)
		}
	}
	return addresses
}

// mentions returns the addresses on hosts that a record holds in any form.
func mentions(hosts registry.Hosts, key string, value []byte) []string {
	return slices.DeleteFunc(mention.Addresses(key, value), func(address string) bool { return !hosts.HasAddress(address) })
}
