package operator

import (
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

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

// commands returns the words of each simple command in a script. Variables are 1.
func commands(t *testing.T, script string) (all [][]string) {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	require.NoError(t, err, script)
	for node := range syntax.Preorder(file) {
		call, ok := node.(*syntax.CallExpr)
		if !ok {
			continue
		}
		var words []string
		for _, arg := range call.Args {
			word, err := expand.Literal(&expand.Config{Env: expand.FuncEnviron(func(string) string { return "1" })}, arg)
			if err != nil { // a command substitution, which is visited in its turn
				word = "1"
			}
			words = append(words, word)
		}
		if len(words) > 0 && words[0] == "sudo" {
			words = words[1:]
		}
		if len(words) > 0 {
			all = append(all, words)
		}
	}
	return all
}

// accept requires that bowout takes these arguments. A client command is run as far
// as the agent, of which there is none; of the others, the flags are parsed.
func accept(t *testing.T, where string, args []string) {
	want, extra := api.AgentDown, []string{"--socket", filepath.Join(t.TempDir(), "none")}
	if end := slices.Index(args, "--"); end >= 0 {
		args, extra = args[:end], append(extra, "--", "true")
	}
	switch {
	case len(args) == 0 || slices.Contains(args, "--help") || slices.Contains([]string{"--version", "completion", "help"}, args[0]):
		want, extra = api.OK, nil
	case args[0] == "agent" || args[0] == "run":
		want, extra = api.OK, []string{"--help"}
	}
	cmd := exec.Command(harness.Binary(t), slices.Concat(args, extra)...)
	out, _ := cmd.CombinedOutput()
	assert.Equal(t, want, api.Code(cmd.ProcessState.ExitCode()), "%s: bowout %q: %s", where, args, out)
}

func TestEveryCommandExampleIsAccepted(t *testing.T) {
	t.Parallel()
	root, scripts := servers.Root(t), examples(t, "sh|bash|shell")
	// Units and manifests have their commands on one line.
	for _, page := range []string{"systemd/bowout.service", "systemd/drain.conf", "kubernetes/sidecar.yaml", "kubernetes/run.yaml"} {
		lines := regexp.MustCompile(`(?m)(?:^Exec\w+=|command: \[)\S*bowout[, ]([^\]\n]*)`).FindAllStringSubmatch(read(t, root, "deploy", page), -1)
		require.NotEmpty(t, lines, page)
		for _, line := range lines {
			scripts[page] = append(scripts[page], "bowout "+strings.ReplaceAll(line[1], ",", ""))
		}
	}
	for _, page := range slices.Sorted(maps.Keys(scripts)) {
		for _, words := range commands(t, strings.Join(scripts[page], "\n")) {
			switch filepath.Base(words[0]) {
			case "bowout":
				accept(t, page, words[1:])
			case "make":
				servers.Run(t, root, append([]string{"make", "--dry-run"}, words[1:]...)...)
			}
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
