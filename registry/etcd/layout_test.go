package etcd

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/registry"
)

var records = []struct {
	key, value string
	leased     bool
	layout     string
	addresses  []string
}{
	{"services/orders/a", `{"Op":0,"Addr":"10.0.0.7:80","Metadata":null}`, true, "etcd/grpc", []string{"10.0.0.7:80"}},
	{"services/orders/a", `{"Addr":"[::1]:80"}`, false, "etcd/grpc", []string{"[::1]:80"}},
	{"orders.rpc/7587", "10.0.0.7:80", true, "etcd/go-zero", []string{"10.0.0.7:80"}},
	{
		"/microservices/orders/a", `{"id":"a","name":"orders","endpoints":["grpc://h:90?isSecure=false","http://h:80"]}`,
		true, "etcd/kratos", []string{"h:90", "h:80"},
	},
	// Settings that resemble entries, which a mark would damage.
	{key: "config/redis", value: `{"addr":"10.0.0.7:6379"}`},
	{key: "config/redis", value: `{"Addr":"10.0.0.7:6379","DB":1}`},
	{key: "config/replicas/1", value: "10.0.0.7:5432"},
	{key: "config/leader", value: "10.0.0.7:5432", leased: true},
	{key: "config/upstream", value: `{"id":"a","name":"orders","endpoints":["http://h:80"]}`},
	{key: "7", value: "10.0.0.7:80", leased: true},
}

func TestRecognize(t *testing.T) {
	for _, r := range records {
		e, _ := slotOf(r.key, r.value, r.leased).entry()
		assert.Equal(t, r.layout, e.Layout, r.value)
		assert.Equal(t, r.addresses, e.Addresses, r.value)
		assert.Equal(t, r.leased && r.layout != "", e.Ephemeral, r.value)
	}
}

func slotOf(key, value string, leased bool) slot {
	kv := &keyValue{Key: []byte(key), Value: []byte(value)}
	if leased {
		kv.Lease = 1
	}
	return slot{key: key, live: kv}
}

func FuzzRecognize(f *testing.F) {
	for _, r := range records {
		f.Add(r.key, r.value, r.leased)
	}
	f.Fuzz(func(t *testing.T, key, value string, leased bool) {
		e, l := slotOf(key, value, leased).entry()
		if l == nil {
			return
		}
		require.NotEmpty(t, e.Addresses)
		require.NotEmpty(t, e.Service)
		_, again := slotOf(key, string(l.standIn), leased).entry()
		require.Nil(t, again, "a stand-in was taken for an entry")
	})
}

func TestSpansLeaveOutOurOwnKeys(t *testing.T) {
	covers := func(roots []string, key string) (n int) {
		for _, s := range (&Registry{roots: outermost(roots)}).spans() {
			if s.from <= key && (key < s.to || s.to == "\x00") {
				n++
			}
		}
		return n
	}
	for _, roots := range [][]string{nil, {"/"}, {"/b", "/", "/z", "/bowout/"}, {"/a", "/z"}} {
		assert.Equal(t, 1, covers(roots, "/a/1"), roots)
		assert.Equal(t, 1, covers(roots, "/z/1"), roots)
		assert.Equal(t, 1, covers(roots, parkedPrefix+"/a/1"), roots)
		assert.Zero(t, covers(roots, boardKey("a", "b")), roots)
	}
	assert.Equal(t, 1, covers(nil, "zz"))
	assert.Zero(t, covers([]string{"/a"}, "/z/1"))
}

func TestOpenRefusesWhatCanNeverWork(t *testing.T) {
	hosts := []string{"127.0.0.1:1"}
	for want, opts := range map[string]registry.Options{
		"roots":     {Hosts: hosts, Path: "/services"},
		"token":     {Hosts: hosts, Token: "t"},
		"password":  {Hosts: hosts, Username: "u"},
		"endpoints": {},
	} {
		_, err := Open(opts)
		assert.ErrorContains(t, err, want)
	}
}
