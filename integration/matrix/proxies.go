package matrix

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/servers"
)

func init() {
	cell := Cell{
		Registries: []servers.Kind{servers.Etcd},
		Layouts:    []string{"etcd/grpc"},
		Provider:   harness.GoProvider(),
		Subscriber: true,
		Quick:      Bounds{ConsumerCache: 2 * time.Second, MaxRequest: time.Second},
		Restarts:   10,
	}
	haproxy, nginx := cell, cell
	haproxy.Name, haproxy.Versions = "haproxy/etcd", "HAProxy "+versionOf("haproxy")
	haproxy.Consumer, haproxy.ConsumerConfig = HAProxy(), HAProxySink
	nginx.Name, nginx.Versions = "nginx/etcd", "nginx "+versionOf("nginx")
	nginx.Consumer, nginx.ConsumerConfig = Nginx, NginxSink
	Cells = append(Cells, haproxy, nginx)
}

// sbin finds a program that an ordinary user's PATH may lack.
func sbin(name string) string {
	if path, err := exec.LookPath(name); err == nil {
		return path
	}
	return "/usr/sbin/" + name
}

func versionOf(program string) string {
	text, _ := exec.Command(sbin(program), "-v").CombinedOutput() // a missing program fails its cell
	return string(regexp.MustCompile(`\d+\.\d+\.\d+`).Find(text))
}

func writeConfig(t testing.TB, at harness.Place, name, text string) string {
	t.Helper()
	path := filepath.Join(at.Dir, name)
	require.NoError(t, os.WriteFile(path, []byte(strings.NewReplacer("$DIR", at.Dir, "$ADDR", at.Addr()).Replace(text)), 0o644))
	return path
}

// HAProxy balances over the place's providers, as servers s0, s1 and so on of the
// backend "be", with no retries. Lines are added to the backend. SIGUSR2 reloads it.
func HAProxy(lines ...string) harness.Program {
	return func(t testing.TB, at harness.Place) harness.App {
		config := `global
  nbthread 2
  maxconn 500
  stats socket $DIR/haproxy.sock level admin expose-fd listeners
defaults
  mode http
  retries 0
  timeout connect 30s
  timeout client 5m
  timeout server 5m
frontend door
  bind $ADDR
  monitor-uri /ready
  default_backend be
backend be
  ` + strings.Join(lines, "\n  ") + "\n"
		for i, address := range at.Providers {
			config += fmt.Sprintf("  server s%d %s\n", i, address)
		}
		return harness.App{Argv: []string{sbin("haproxy"), "-W", "-db", "-f", writeConfig(t, at, "haproxy.cfg", config)}}
	}
}

// HAProxySink is the config of the agent beside HAProxy.
func HAProxySink(_ testing.TB, at harness.Place) string {
	return fmt.Sprintf("sinks: [{name: edge, services: [$SERVICE], haproxy: {socket: %s/haproxy.sock}}]\n", at.Dir)
}

// Nginx balances over the place's providers, listed in servers.conf, with no retries.
// Its clients get no keep-alive: any reload closes their idle connections, which can
// cross a request.
func Nginx(t testing.TB, at harness.Place) harness.App {
	var list string
	for _, address := range at.Providers {
		list += fmt.Sprintf("server %s max_fails=0;\n", address)
	}
	writeConfig(t, at, "servers.conf", list)
	writeConfig(t, at, "nginx.conf", `daemon off;
worker_processes 2;
pid $DIR/nginx.pid;
events {}
http {
  access_log off;
  client_body_temp_path $DIR/temp;
  proxy_temp_path $DIR/temp;
  fastcgi_temp_path $DIR/temp;
  uwsgi_temp_path $DIR/temp;
  scgi_temp_path $DIR/temp;
  keepalive_timeout 0;
  upstream be {
    include $DIR/servers.conf;
    keepalive 8;
  }
  server {
    listen $ADDR;
    location = /ready { return 200; }
    location / {
      proxy_pass http://be;
      proxy_http_version 1.1;
      proxy_set_header Connection "";
      proxy_next_upstream off;
    }
  }
}
`)
	return harness.App{Argv: NginxCommand(at)}
}

// NginxCommand is how to run or address the nginx at a place.
func NginxCommand(at harness.Place) []string {
	return []string{sbin("nginx"), "-e", "stderr", "-c", at.Dir + "/nginx.conf"}
}

// NginxSink is the config of the agent beside nginx.
func NginxSink(_ testing.TB, at harness.Place) string {
	return fmt.Sprintf("sinks: [{name: edge, services: [$SERVICE], nginx: {include: %s/servers.conf, pid_file: %[1]s/nginx.pid, command: [%s]}}]\n",
		at.Dir, strings.Join(NginxCommand(at), ", "))
}
