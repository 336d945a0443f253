package chaos

import (
	"encoding/json"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/integration/chaos/record"
	"github.com/bowout/bowout/integration/servers"
)

// mutants are builds of bowout in which one function returns early.
var mutants = map[string]struct {
	dir, function, statement string
	fault                    *fault
	// promise is the one that the checker must find broken.
	promise string
}{
	"verdict": {
		"agent/verdict", "Decide", "if f.Written { return Verdict{Evidence: api.Evidence{NewCalls: Waited, RunningCalls: Waited}} }",
		noFault, record.SafeMeansSafe,
	},
	"guard":   {"agent", "(g *guard) check", "if true { return nil }", noFault, record.MinOnline},
	"journal": {"agent/journal", "(s *Store) Save", "if true { return nil }", killBoth, record.Resumes},
}

// TestMutantsAreCaught shows that a run can fail.
func TestMutantsAreCaught(t *testing.T) {
	t.Parallel()
	for name, m := range mutants {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			binary := servers.GoBinary(t, "cmd/bowout", "-overlay", overlay(t, m.dir, m.function, m.statement))
			s := servers.Shared(t, servers.Etcd)
			f, random := newFleet(t, &cluster{Server: s, urls: []string{s.URL()}}, binary, false), rand.New(rand.NewPCG(1, 0))
			for range 10 {
				f.roll(random, []*fault{m.fault})
				_, broken := f.check()
				for _, line := range broken {
					if strings.HasPrefix(line, m.promise) {
						t.Log("caught: ", line)
						return
					}
				}
			}
			t.Fatal("the mutant went unnoticed")
		})
	}
}

// overlay returns a file for go build's -overlay that puts a statement at the
// start of a function.
func overlay(t *testing.T, dir, function, statement string) string {
	files, err := filepath.Glob(filepath.Join(servers.Root(t), dir, "*.go"))
	require.NoError(t, err)
	opening := regexp.MustCompile(`(?m)^func ` + regexp.QuoteMeta(function) + `\([^{]*\{`)
	for _, file := range files {
		source, err := os.ReadFile(file)
		require.NoError(t, err)
		if !opening.Match(source) {
			continue
		}
		// The paths are the same from run to run, so that the build is cached.
		cache := servers.Install(t, "mutant-"+servers.Digest(t, fstest.MapFS{}, file, function), func(dir string) {
			require.NoError(t, os.Mkdir(dir, 0o755))
		})
		mutated, list := filepath.Join(cache, "mutated.go"), filepath.Join(cache, "overlay.json")
		replace, err := json.Marshal(map[string]map[string]string{"Replace": {file: mutated}})
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(mutated, opening.ReplaceAll(source, []byte("$0 "+statement+";")), 0o644))
		require.NoError(t, os.WriteFile(list, replace, 0o644))
		return list
	}
	t.Fatalf("%s has no func %s", dir, function)
	return ""
}
