// Package mention finds addresses in records whose layout is not known.
package mention

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net"
	"slices"
	"strconv"
)

// IsAddress reports whether s is one host:port pair and nothing else.
func IsAddress(s string) bool {
	found := addressesIn([]byte(s))
	return len(found) == 1 && found[0] == s
}

// Addresses returns, sorted, the host:port pairs in a record's key and value,
// and the one that a JSON object spells in two fields.
func Addresses(key string, value []byte) []string {
	found := append(addressesIn([]byte(key)), addressesIn(value)...)
	if bytes.Contains(value, []byte(`ort"`)) {
		var split struct {
			Host, IP, Address, Addr string
			Port                    json.Number
		}
		_ = json.Unmarshal(value, &split) // Fields of the right type are filled all the same.
		if address := net.JoinHostPort(cmp.Or(split.IP, split.Host, split.Address, split.Addr), split.Port.String()); IsAddress(address) {
			found = append(found, address)
		}
	}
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
