package dubbo_test

import (
	"net"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/registry/dubbo"
)

func TestParseURL(t *testing.T) {
	for text, want := range map[string]struct{ address, key, rule string }{
		"dubbo://10.0.0.7:20880/a.B?interface=a.B&methods=x,y":           {"10.0.0.7:20880", "a.B", "a.B::"},
		"tri://web-1:50051/ctx/a.B?group=g&interface=a.B&version=1.0":    {"web-1:50051", "g/a.B:1.0", "a.B:1.0:g"},
		"dubbo://10.0.0.7:20880/a.B?default.group=g&default.version=2":   {"10.0.0.7:20880", "g/a.B:2", "a.B:2:g"},
		"dubbo://user:p@ss@10.0.0.7:20880/a.B?note=100%&redirect=x://y/": {"10.0.0.7:20880", "a.B", "a.B::"},
		"dubbo://[fd00::7]:20880/a.B":                                    {"[fd00::7]:20880", "a.B", "a.B::"},
		"dubbo://fd00:0:0:0:0:0:0:7:20880/a.B":                           {"[fd00:0:0:0:0:0:0:7]:20880", "a.B", "a.B::"},
		"consumer://10.0.0.9/a.B?version=1":                              {"10.0.0.9:0", "a.B:1", "a.B:1:"},
		"consumer://fd00::9/a.B":                                         {"[fd00::9]:0", "a.B", "a.B::"},
	} {
		u, err := dubbo.ParseURL(url.QueryEscape(text))
		require.NoError(t, err, text)
		assert.Equal(t, want.address, u.Address(), text)
		assert.Equal(t, want.key, u.Params.Service().Key(), text)
		assert.Equal(t, want.rule+".condition-router", u.Params.Service().Rule().Name(), text)
	}
	for _, bad := range []string{"", "%zz", "10.0.0.7:20880", "dubbo://", "dubbo://:1/a", "dubbo://h:70000/a"} {
		_, err := dubbo.ParseURL(bad)
		assert.Error(t, err, bad)
	}
}

func FuzzParseURL(f *testing.F) {
	f.Add(url.QueryEscape("dubbo://10.0.0.7:20880/a.B?interface=a.B&version=1"))
	f.Add("consumer://[::1]/a?b")
	f.Add("consumer://:")
	f.Fuzz(func(t *testing.T, text string) {
		if u, err := dubbo.ParseURL(text); err == nil {
			host, _, err := net.SplitHostPort(u.Address())
			require.NoError(t, err)
			require.Equal(t, u.Host, host)
		}
	})
}

func TestDisabled(t *testing.T) {
	assert.False(t, dubbo.Params{}.Disabled())
	assert.True(t, dubbo.Params{"disabled": "true"}.Disabled())
	assert.True(t, dubbo.Params{"enabled": "false"}.Disabled())
	assert.False(t, dubbo.Params{"disabled": "false", "enabled": "false"}.Disabled())
}

func TestWants(t *testing.T) {
	offered := dubbo.Service{Interface: "a.B", Group: "g", Version: "1"}
	for consumer, want := range map[dubbo.Service]bool{
		offered: true,
		{Interface: "a.B", Group: "f,g", Version: "*"}: true,
		{Interface: "a.B", Group: "*", Version: "1"}:   true,
		{Interface: "a.B", Version: "1"}:               false,
		{Interface: "a.B", Group: "g", Version: "2"}:   false,
		{Interface: "a.C", Group: "*", Version: "*"}:   false,
	} {
		assert.Equal(t, want, consumer.Wants(offered), consumer)
	}
}

func FuzzInstanceAddresses(f *testing.F) {
	f.Add(`[{"port":20880,"protocol":"dubbo"},{"port":50051,"protocol":"tri"}]`)
	f.Add(`[{"port":-1},null]`)
	f.Add(`{`)
	f.Fuzz(func(t *testing.T, endpoints string) {
		addresses, _ := dubbo.InstanceAddresses("h", 20880, map[string]string{"dubbo.endpoints": endpoints})
		require.Equal(t, "h:20880", addresses[0])
		require.NotContains(t, addresses[1:], "h:20880")
	})
}

func TestAnInstanceLeadsToAllItsEndpoints(t *testing.T) {
	metadata := map[string]string{"dubbo.endpoints": `[{"port":50051,"protocol":"tri"},{"port":20880,"protocol":"dubbo"}]`}
	require.True(t, dubbo.IsInstance(metadata))
	addresses, err := dubbo.InstanceAddresses("10.0.0.7", 20880, metadata)
	require.NoError(t, err)
	assert.Equal(t, []string{"10.0.0.7:20880", "10.0.0.7:50051"}, addresses)

	_, err = dubbo.InstanceAddresses("10.0.0.7", 20880, map[string]string{"dubbo.endpoints": "50051"})
	assert.Error(t, err, "an endpoint that cannot be read may be one that takes calls")
}
