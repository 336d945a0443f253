// Command nacos-consumer is a front door that asks nacos-sdk-go, with its default
// settings, for an instance at every call.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/nacos-group/nacos-sdk-go/v2/vo"

	"github.com/bowout/bowout/integration/stock"
	"github.com/bowout/bowout/internal/ledger"
	"github.com/bowout/bowout/internal/sample"
)

func main() {
	url := flag.String("registry", "", "Nacos `URL`")
	name := flag.String("name", "", "the providers' service")
	listen := flag.String("listen", "", "host:port of the front door")
	flag.Parse()

	_, hosts, _ := stock.SplitURL(*url)
	naming, err := stock.NacosSDK(hosts[0], "", "nacos-cache")
	if err != nil {
		log.Fatal(err)
	}
	ip, _, _ := net.SplitHostPort(*listen) // Listening fails on a bad one.
	via := sample.Transport(ip)
	fmt.Println("started")
	log.Fatal(http.ListenAndServe(*listen, sample.Door(func(ctx context.Context, id string, work time.Duration) (string, error) {
		chosen, err := naming.SelectOneHealthyInstance(vo.SelectOneHealthInstanceParam{ServiceName: *name})
		if err != nil {
			return "", err
		}
		return ledger.Post(ctx, via, net.JoinHostPort(chosen.Ip, strconv.FormatUint(chosen.Port, 10)), id, work)
	})))
}
