package mention

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

var samples = map[string][]string{
	"10.0.0.7:80":                             {"10.0.0.7:80"},
	"http://Host-1.example:8080/x":            {"Host-1.example:8080"},
	"10.0.0.7:80,10.0.0.70:81":                {"10.0.0.70:81", "10.0.0.7:80"},
	`{"address":"[fe80::a%eth0]:443"}`:        {"[fe80::a%eth0]:443"},
	`{"ip":"10.0.0.7","port":80}`:             {"10.0.0.7:80"},
	`{"Host":"::a","Port":"80","address":{}}`: {"[::a]:80"},
	`{"host":"10.0.0.7"}`:                     nil,
	"10.0.0.7":                                nil,
	"10.0.0.7:0 10.0.0.7:65536 :80":           nil,
	"postgres://app:pw@10.0.0.7:5432/db":      nil,
	"app:pw@tcp(10.0.0.7:3306)/db":            nil,
}

func TestAddresses(t *testing.T) {
	for value, want := range samples {
		assert.Equal(t, want, Addresses("key", []byte(value)), value)
	}
	assert.Equal(t, []string{"10.0.0.7:80"}, Addresses("orders/10.0.0.7:80", []byte("10.0.0.7:80")))
}

func FuzzAddresses(f *testing.F) {
	for value := range samples {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, noise string) {
		assert.Contains(t, Addresses(noise, []byte(noise+" 10.0.0.7:80 "+noise)), "10.0.0.7:80")
		for _, address := range Addresses("", []byte(noise)) {
			assert.Positive(t, strings.LastIndex(address, ":"), "an address with no host")
		}
	})
}
