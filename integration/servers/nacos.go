package servers

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Nacos is r-nacos, a separate implementation of the Nacos 2 protocols, because
// the Nacos server itself is in no package registry. Its Extra settings are
// environment variables.
//
// To test on Nacos itself, set BOWOUT_TEST_NACOS_COMMAND to a program that runs
// one in the foreground, on loopback, with its data in the working directory.
// It must listen on $PORT and, if $PASSWORD is set, require a login that lasts
// $TOKEN_SECONDS.
const Nacos Kind = "nacos"

// NacosTokenSeconds is how long a login lasts on a server with Auth.
const NacosTokenSeconds = 5

const rnacosVersion = "0.8.8"

func init() { plans[Nacos] = planNacos }

func planNacos(t testing.TB, s *Server) {
	require.True(t, s.Size == 1 && s.Certs == nil, "Nacos runs as one node, without TLS")
	port := Port(t, 1000, 1001, -1000) // gRPC for clients, gRPC for peers, and Raft.
	n := &Node{Address: fmt.Sprintf("127.0.0.1:%d", port)}
	s.Nodes = append(s.Nodes, n)
	if s.Auth {
		s.Username, s.Password = "nacos", "test-password"
	}
	if command := os.Getenv("BOWOUT_TEST_NACOS_COMMAND"); command != "" {
		planOwnNacos(s, n, command, port)
		return
	}
	dir := Install(t, "rnacos-"+rnacosVersion, func(dir string) {
		// An optimized build takes several times as long.
		Run(t, "", "nice", "cargo", "install", "--quiet", "--locked", "--debug", "--config=profile.dev.debug=false",
			"--root", dir, "rnacos@"+rnacosVersion)
	})
	n.Command = []string{filepath.Join(dir, "bin", "rnacos")}
	n.Env = append([]string{
		"RNACOS_SDK_HOST=127.0.0.1", fmt.Sprint("RNACOS_HTTP_PORT=", port), "RNACOS_HTTP_CONSOLE_PORT=0",
		"RNACOS_DATA_DIR=data", "RNACOS_ENABLE_METRICS=false", "RUST_LOG=warn",
		fmt.Sprint("RNACOS_ENABLE_OPEN_API_AUTH=", s.Auth), fmt.Sprint("RNACOS_API_LOGIN_TIMEOUT=", NacosTokenSeconds),
		"RNACOS_API_LOGIN_ONE_MINUTE_LIMIT=10000", "RNACOS_INIT_ADMIN_USERNAME=nacos", "RNACOS_INIT_ADMIN_PASSWORD=" + s.Password,
	}, s.Extra...)
	// It answers before it has elected itself, so ask for something that is written.
	path, form := "/v1/cs/configs", url.Values{"dataId": {"ready"}, "group": {"test"}, "content": {"yes"}}
	if s.Auth {
		path, form = "/v1/auth/login", url.Values{"username": {s.Username}, "password": {s.Password}}
	}
	panics, served := 0, false
	n.Ready = func(ctx context.Context) (err error) {
		// The first write can overtake the list of members, without which it cannot restart.
		for i := 0; i < 4 && err == nil; i++ {
			err = postForm(ctx, n.Address, path, form)
		}
		// On a busy machine its Raft can start before its store, and the thread that applies writes dies.
		log, _ := os.ReadFile(n.Log) // Launch has made it.
		if count := bytes.Count(log, []byte("panicked at")); count > panics {
			if panics = count; !served { // With half a first start on disk, it would never elect itself.
				n.Stop()
				err = os.RemoveAll(filepath.Join(s.Dir, "data"))
			}
			return errors.Join(errBadStart, err)
		}
		served = served || err == nil
		return err
	}
}

// NacosTicket returns the id of a config, in the group bowout, that locks a record
// of the board as another agent's ticket would.
func NacosTicket(dir, name string) string {
	digest := func(text string) string { return fmt.Sprintf("%.12x", sha256.Sum256([]byte(text))) }
	return "lock." + digest("public/bowout/record."+digest(dir)+"."+digest(name)) + ".0"
}

func planOwnNacos(s *Server, n *Node, command string, port int) {
	n.Command = []string{command}
	n.Env = append([]string{fmt.Sprint("PORT=", port), "PASSWORD=" + s.Password, fmt.Sprint("TOKEN_SECONDS=", NacosTokenSeconds)}, s.Extra...)
	v2 := s.answers(n.Address, "/nacos/v1/console/health/readiness", "")
	v3 := s.answers(n.Address, "/nacos/v3/admin/core/state/readiness", `"ok"`)
	firstAdmin := "/v3/auth/user/admin"
	n.Ready = func(ctx context.Context) error {
		if v2(ctx) == nil {
			firstAdmin = "/v1/auth/users/admin"
			return nil
		}
		return v3(ctx)
	}
	if s.Auth {
		s.setup = func(ctx context.Context) error {
			return postForm(ctx, n.Address, firstAdmin, url.Values{"password": {s.Password}})
		}
	}
}

func postForm(ctx context.Context, address, path string, form url.Values) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+address+"/nacos"+path+"?"+form.Encode(), nil)
	if err != nil {
		return err
	}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", path, resp.Status)
	}
	return nil
}
