package subscribers

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/matrix"
	"github.com/bowout/bowout/integration/servers"
)

func deploy(t *testing.T, consumer harness.Program, config func(testing.TB, harness.Place) string) *matrix.Fleet {
	t.Parallel()
	return matrix.Cell{
		Registries: []servers.Kind{servers.Etcd}, Provider: harness.GoProvider(),
		Consumer: consumer, Subscriber: true, ConsumerConfig: config,
	}.Deploy(t, matrix.Bounds{})
}

// door is the application around the documented subscriber.
const door = `
import http.server, sys, urllib.request
class Door(http.server.BaseHTTPRequestHandler):
    def do_GET(self, reply=b""):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(reply)
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        with call() as address:
            reply = direct.open(f"http://{address}{self.path}", body).read()
        self.do_GET(reply)
    def log_message(*_): pass
class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128
    def server_bind(self): self.socket.bind(self.server_address)
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
threading.Thread(target=follow, args=(sys.argv[3], sys.argv[4:]), daemon=True).start()
Server((sys.argv[1], int(sys.argv[2])), Door).serve_forever()
`

func python(t testing.TB, at harness.Place) harness.App {
	docs, err := os.ReadFile(filepath.Join(servers.Root(t), "docs/subscribers.md"))
	require.NoError(t, err)
	code := string(regexp.MustCompile("(?s)```python\n(.*?)```").FindSubmatch(docs)[1])
	require.Less(t, strings.Count(code, "\n"), 40)
	return harness.App{Argv: append([]string{"python3", "-c", code + door, at.IP, fmt.Sprint(at.Port), at.Service}, at.Providers...)}
}

// rollAndRestartTheAgent requires that only acknowledgements end the drains, and that
// a provider which returns while the subscriber's agent is down gets traffic again.
func rollAndRestartTheAgent(t *testing.T, f *matrix.Fleet) {
	load := f.Consumer.Load(f.Providers...)
	for _, p := range f.Providers {
		for range 4 {
			load.Send(f.Consumer.Call(400 * time.Millisecond))
		}
		assert.Equal(t, "acknowledged", p.Offline(p.Addr()).Providers[0].Evidence.NewCalls)
		p.Restart()
		f.Traffic(load, f.Providers...)
	}

	p := f.Providers[0]
	p.Offline(p.Addr())
	f.Consumer.Agent.Kill()
	p.Restart()
	p.Online(p.Addr())
	f.Consumer.StartAgent()
	f.Traffic(load, f.Providers...)
	t.Log(f.NoneLost(load))
}

func TestDocumentedPythonSubscriber(t *testing.T) {
	rollAndRestartTheAgent(t, deploy(t, python, nil))
}

func TestHAProxyWithTheAgent(t *testing.T) {
	rollAndRestartTheAgent(t, deploy(t, matrix.HAProxy(), matrix.HAProxySink))
}

func TestNginxWithTheAgent(t *testing.T) {
	rollAndRestartTheAgent(t, deploy(t, matrix.Nginx, matrix.NginxSink))
}
