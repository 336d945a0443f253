package operator

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/agent/config"
	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/servers"
)

// examples returns the code blocks in a language, by page.
func examples(t *testing.T, language string) map[string][]string {
	root, blocks := os.DirFS(servers.Root(t)), map[string][]string{}
	pages, err := fs.Glob(root, "README.md")
	require.NoError(t, err)
	require.NoError(t, fs.WalkDir(root, "docs", func(path string, _ fs.DirEntry, err error) error {
		if filepath.Ext(path) == ".md" {
			pages = append(pages, path)
		}
		return err
	}))
	fence := regexp.MustCompile("(?ms)^ *```(?:" + language + ")\n(.*?)^ *```")
	for _, page := range pages {
		for _, match := range fence.FindAllStringSubmatch(read(t, servers.Root(t), page), -1) {
			blocks[page] = append(blocks[page], match[1])
		}
	}
	require.NotEmpty(t, blocks)
	return blocks
}

func TestEveryConfigExampleLoads(t *testing.T) {
	t.Parallel()
	certs, dir := servers.NewCerts(t), t.TempDir()
	files := regexp.MustCompile(`\b(ca|cert|key|password|token|read|subscribe|operate)_file: *[^\s,}]+`)
	foreign := regexp.MustCompile(`(?m)^(spring|dubbo|eureka|management|server|apiVersion|scrape_configs|groups|services):`)
	for page, blocks := range examples(t, "ya?ml") {
		for _, block := range slices.DeleteFunc(blocks, foreign.MatchString) {
			// The files that an example names are made here.
			block = files.ReplaceAllStringFunc(block, func(setting string) string {
				key, _, _ := strings.Cut(setting, ":")
				path, ok := map[string]string{"ca_file": certs.CertFile, "cert_file": certs.CertFile, "key_file": certs.KeyFile}[key]
				if !ok {
					path = filepath.Join(dir, key)
					require.NoError(t, os.WriteFile(path, []byte("the secret in "+key), 0o600))
				}
				return key + ": " + path
			})
			path := filepath.Join(dir, "config.yaml")
			require.NoError(t, os.WriteFile(path, []byte(block), 0o600))
			_, err := config.Load(path)
			assert.NoError(t, err, "%s:\n%s", page, block)
		}
	}
}

func TestTheAPIExamplesRun(t *testing.T) {
	w := newWorld(t)
	config, address := listener(t)
	h := w.Host(quick + config + "providers: [{name: orders, port: $PORT}]\n")
	h.Provider(harness.GoProvider())
	here := strings.NewReplacer(api.DefaultSocket, h.Socket, "127.0.0.1:7480", address, "$TOKEN", readToken)
	scripts := examples(t, "sh")["docs/api.md"]
	require.NotEmpty(t, scripts)
	for _, script := range scripts {
		code, out := output(h, "env", "no_proxy=*", "sh", "-ec", here.Replace(script))
		assert.Zero(t, code, "%s\n%s", script, out)
	}
}
