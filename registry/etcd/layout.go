package etcd

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/bowout/bowout/registry"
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
	if json.Unmarshal(value, &fields) != nil || json.Unmarshal(fields["Addr"], &address) != nil || !isAddress(address) {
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
	if _, err := strconv.ParseInt(key[len(service(key))+1:], 10, 64); err != nil || !leased || !isAddress(string(value)) {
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
		if u, err := url.Parse(endpoint); err == nil && isAddress(u.Host) && !slices.Contains(addresses, u.Host) {
			addresses = append(addresses, u.Host)
		}
	}
	return addresses
}

func isAddress(s string) bool {
	found := addressesIn([]byte(s))
	return len(found) == 1 && found[0] == s
}

// mentions returns the addresses on hosts that a record holds in any form.
func mentions(hosts registry.Hosts, key string, value []byte) []string {
	found := append(addressesIn([]byte(key)), addressesIn(value)...)
	if bytes.Contains(value, []byte(`ort"`)) {
		var split struct {
			Host, IP, Address, Addr string
			Port                    json.Number
		}
		_ = json.Unmarshal(value, &split) // Fields of the right type are filled all the same.
		if address := net.JoinHostPort(cmp.Or(split.IP, split.Host, split.Address, split.Addr), split.Port.String()); isAddress(address) {
			found = append(found, address)
		}
	}
	found = slices.DeleteFunc(found, func(address string) bool { return !hosts.HasAddress(address) })
	slices.Sort(found)
	return slices.Compact(found)
}

// addressesIn returns the host:port pairs in text. It leaves out those that
// follow credentials, as in a database's connection string: no entry has any.
func addressesIn(text []byte) (found []string) {
	for colon, c := range text {
		if c != ':' {
			continue
		}
		end := colon + 1
		for end < len(text) && '0' <= text[end] && text[end] <= '9' {
			end++
		}
		if end == colon+1 {
			continue
		}
		if port, err := strconv.ParseUint(string(text[colon+1:end]), 10, 16); err != nil || port == 0 {
			continue
		}
		start := hostStart(text[:colon])
		before := text[:start]
		if start < colon && !bytes.HasSuffix(before, []byte("@")) && !bytes.HasSuffix(before, []byte("@tcp(")) {
			found = append(found, string(text[start:end]))
		}
	}
	return found
}

// hostStart returns where the host at the end of text begins.
func hostStart(text []byte) int {
	const longestIPv6 = 64 // with brackets and a zone
	start := len(text)
	if bytes.HasSuffix(text, []byte("]")) {
		from := max(0, start-longestIPv6)
		if i := bytes.LastIndexByte(text[from:], '['); i >= 0 {
			return from + i
		}
	}
	for ; start > 0; start-- {
		c := text[start-1]
		if letter := c | 0x20; (letter < 'a' || letter > 'z') && (c < '0' || c > '9') && c != '.' && c != '-' && c != '_' {
			break
		}
	}
	return start
}
