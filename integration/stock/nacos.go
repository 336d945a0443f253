package stock

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	sdk "github.com/nacos-group/nacos-sdk-go/v2/clients"
	"github.com/nacos-group/nacos-sdk-go/v2/clients/naming_client"
	"github.com/nacos-group/nacos-sdk-go/v2/common/constant"
	"github.com/nacos-group/nacos-sdk-go/v2/common/logger"
	"github.com/nacos-group/nacos-sdk-go/v2/vo"
	"go.uber.org/zap"
)

func init() {
	// Otherwise the SDK logs to a directory beside the executable.
	logger.SetLogger(&logger.NacosLogger{SugaredLogger: zap.NewNop().Sugar()})
	defaults["nacos"] = "nacos/service"
	layouts["nacos/service"] = layout{open: func(hosts []string, path string) (client, error) {
		return nacosClient{host: hosts[0], path: cmp.Or(path, "/nacos")}, nil
	}}
}

// NacosSDK returns a naming client of nacos-sdk-go with its default settings,
// for the server at a host:port. Once it subscribes, it keeps files in dir.
func NacosSDK(server, namespace, dir string) (naming_client.INamingClient, error) {
	at, err := netip.ParseAddrPort(server)
	if err != nil {
		return nil, err
	}
	sdkTable.Lock()
	defer sdkTable.Unlock()
	client, err := sdk.NewNamingClient(vo.NacosClientParam{
		ServerConfigs: []constant.ServerConfig{*constant.NewServerConfig(at.Addr().String(), uint64(at.Port()))},
		ClientConfig:  constant.NewClientConfig(constant.WithNamespaceId(namespace), constant.WithCacheDir(dir), constant.WithLogDir(dir)),
	})
	return sdkClient{client}, err
}

// sdkTable guards the SDK's table of clients, from which it deletes with no lock.
var sdkTable sync.Mutex

type sdkClient struct{ naming_client.INamingClient }

func (c sdkClient) CloseClient() {
	sdkTable.Lock()
	defer sdkTable.Unlock()
	c.INamingClient.CloseClient()
}

// RegisterInstance tries again, because the SDK gives even a busy server only
// 100 ms to take note of a new connection.
func (c sdkClient) RegisterInstance(p vo.RegisterInstanceParam) (ok bool, err error) {
	for range 30 {
		if ok, err = c.INamingClient.RegisterInstance(p); err == nil {
			break
		}
		time.Sleep(200 * time.Millisecond)
	}
	return ok, err
}

// nacosClient registers an ephemeral instance through nacos-sdk-go. It looks up
// over HTTP, which gives what the server pushes, and subscribes to nothing.
type nacosClient struct{ host, path string }

func (c nacosClient) register(ctx context.Context, service, address string) (Deregister, error) {
	host, port, err := splitAddress(address)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "nacos-sdk")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	// A connection holds one instance of a service, so each needs its own.
	naming, err := NacosSDK(c.host, "", dir)
	if err != nil {
		return nil, err
	}
	_, err = naming.RegisterInstance(vo.RegisterInstanceParam{
		ServiceName: service, Ip: host, Port: uint64(port), Weight: 1, Enable: true, Healthy: true, Ephemeral: true,
	})
	if err != nil {
		naming.CloseClient()
		return nil, err
	}
	c.await(ctx, service, address)
	return func(ctx context.Context) error {
		defer naming.CloseClient()
		_, err := naming.DeregisterInstance(vo.DeregisterInstanceParam{ServiceName: service, Ip: host, Port: uint64(port), Ephemeral: true})
		return err
	}, nil
}

// await gives the server the half second that it takes to list an instance. It
// gives up quietly, because a disabled instance is never listed.
func (c nacosClient) await(ctx context.Context, service, address string) {
	for range 40 {
		if addresses, err := c.lookup(ctx, service); err != nil || slices.Contains(addresses, address) {
			return
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (c nacosClient) lookup(ctx context.Context, service string) ([]string, error) {
	var list struct {
		Hosts []struct {
			IP   string
			Port int
		}
	}
	query := url.Values{"serviceName": {service}, "healthyOnly": {"false"}}
	_, err := exchange(ctx, http.MethodGet, "http://"+c.host+c.path+"/v1/ns/instance/list?"+query.Encode(), nil, &list)
	var addresses []string
	for _, h := range list.Hosts {
		addresses = append(addresses, net.JoinHostPort(h.IP, strconv.Itoa(h.Port)))
	}
	return addresses, err
}
