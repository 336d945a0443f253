package zookeeper

import (
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/bowout/bowout/registry"
	"github.com/bowout/bowout/registry/dubbo"
	"github.com/bowout/bowout/registry/internal/mention"
)

const (
	layoutCurator     = "zookeeper/curator"
	layoutSpring      = "zookeeper/spring-cloud"
	layoutKratos      = "zookeeper/kratos"
	layoutInterface   = "zookeeper/" + dubbo.InterfaceLayout
	layoutApplication = "zookeeper/" + dubbo.ApplicationLayout
	layoutUnknown     = "zookeeper/unknown"

	// providersDir is the directory, under a Dubbo interface's, of its URLs.
	providersDir = "providers"

	// maxEntry is the size of the largest node that is understood. A parked copy
	// of it stays well within the server's limit of 1 MB.
	maxEntry = 256 << 10
)

// node is an entry as it is read from one node.
type node struct {
	registry.Entry
	detail
}

// detail is an entry's Detail.
type detail struct {
	// Owner tells the process that wrote the node from a later one with the same key.
	Owner string `json:"owner,omitempty"`
	// Host is the host for which Find returned the entry.
	Host string     `json:"host,omitempty"`
	Rule dubbo.Rule `json:"rule,omitzero"`
}

func (n node) entry() registry.Entry {
	n.Detail, _ = json.Marshal(n.detail) // Strings always encode.
	return n.Entry
}

func detailOf(e registry.Entry) (d detail, err error) {
	if err := json.Unmarshal(e.Detail, &d); err != nil {
		return d, fmt.Errorf("zookeeper: the entry %q is not one that Find returned: %w", e.Key, err)
	}
	return d, nil
}

func dirOf(e registry.Entry) string { return path.Dir(e.Key) }

// on narrows n to hosts, and reports whether it points there.
func (n *node) on(hosts registry.Hosts) bool {
	if n.State == registry.Unknown {
		n.Addresses = slices.DeleteFunc(n.Addresses, func(a string) bool { return !hosts.HasAddress(a) })
	}
	i := slices.IndexFunc(n.Addresses, hosts.HasAddress)
	if i >= 0 {
		n.Host = registry.NewHosts(hostOf(n.Addresses[i]))[0]
	}
	return i >= 0
}

// parse reads the node at key. session is that of its owner, or 0 if it is
// persistent. A node that is not understood is Unknown, with the addresses that
// it mentions.
func parse(key string, data []byte, session int64) node {
	dir, name := path.Split(key)
	n := node{Entry: registry.Entry{
		Key: key, Service: path.Base(dir), State: registry.Serving, Healthy: true, Ephemeral: session != 0,
	}}
	understood := len(data) <= maxEntry && (n.Service == providersDir && n.readURL(name) || n.readInstance(data))
	if !understood {
		n.Layout, n.State, n.Steer = layoutUnknown, registry.Unknown, false
		if plain, err := url.QueryUnescape(name); err == nil {
			name = plain
		}
		n.Addresses = mention.Addresses(name, data)
	}
	if n.Owner == "" {
		n.Owner = "session " + strconv.FormatInt(session, 16)
	}
	return n
}

func parseAt(key string, data []byte, stat *zk.Stat) node {
	return parse(key, data, stat.EphemeralOwner)
}

func (n *node) readURL(name string) bool {
	u, err := dubbo.ParseURL(name)
	service := u.Params.Service()
	if err != nil || u.Port == 0 || service.Interface == "" {
		return false
	}
	n.Layout, n.Service, n.Addresses = layoutInterface, service.Key(), []string{u.Address()}
	n.Healthy = !u.Params.Disabled() // dubbo-go calls it all the same.
	n.Steer, n.Rule, n.Owner = true, service.Rule(), u.Params["timestamp"]
	return true
}

// instance has the fields of Curator's JSON and of Kratos's.
type instance struct {
	ID   string `json:"id"`
	Name string `json:"name"`

	Address    string          `json:"address"`
	Port       uint16          `json:"port"`
	SSLPort    uint16          `json:"sslPort"`
	Registered int64           `json:"registrationTimeUTC"`
	Payload    json.RawMessage `json:"payload"`

	Endpoints []string `json:"endpoints"`
}

// payload is what Spring Cloud and Dubbo put in a Curator instance.
type payload struct {
	Class    string            `json:"@class"`
	Metadata map[string]string `json:"metadata"`
}

func (n *node) readInstance(data []byte) bool {
	var in instance
	if json.Unmarshal(data, &in) != nil || in.Name == "" {
		return false
	}
	if in.Address != "" {
		return in.ID != "" && n.readCurator(in)
	}
	n.Layout = layoutKratos
	for _, endpoint := range in.Endpoints {
		if u, err := url.Parse(endpoint); err == nil && mention.IsAddress(u.Host) && !slices.Contains(n.Addresses, u.Host) {
			n.Addresses = append(n.Addresses, u.Host)
		}
	}
	return len(n.Addresses) > 0
}

func (n *node) readCurator(in instance) bool {
	host := strings.Trim(in.Address, "[]")
	for _, port := range slices.Compact([]uint16{in.Port, in.SSLPort}) {
		if port != 0 {
			n.Addresses = append(n.Addresses, net.JoinHostPort(host, strconv.Itoa(int(port))))
		}
	}
	if in.Registered != 0 {
		n.Owner = strconv.FormatInt(in.Registered, 10)
	}
	var p payload
	if json.Unmarshal(in.Payload, &p) != nil {
		p = payload{} // An application may put anything there.
	}
	var err error
	switch {
	case p.Class == springPayload:
		n.Layout, n.State = layoutSpring, springState(p.Metadata)
	case strings.HasPrefix(p.Class, "org.apache.dubbo.") || dubbo.IsInstance(p.Metadata):
		n.Layout, n.Steer, n.Rule = layoutApplication, true, dubbo.ApplicationRule(n.Service)
		n.Addresses, err = dubbo.InstanceAddresses(host, int(in.Port), p.Metadata)
		// Dubbo rewrites the instance when its services change, but not this.
		if started := p.Metadata["timestamp"]; started != "" {
			n.Owner = started
		}
	default:
		n.Layout = layoutCurator
	}
	return err == nil && len(n.Addresses) > 0
}
