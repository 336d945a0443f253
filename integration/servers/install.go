package servers

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
)

// Root returns the top directory of the checkout.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	require.NoError(t, err)
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "integration", "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatal("the working directory is outside the checkout")
	return ""
}

// cachePath returns the path of name in the cache, which all checkouts share.
func cachePath(t testing.TB, name string) string {
	t.Helper()
	base, err := os.UserCacheDir()
	require.NoError(t, err)
	path := filepath.Join(base, "bowout", name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	return path
}

// locked runs f while no other process does so for the same path.
func locked(t testing.TB, path string, f func()) {
	t.Helper()
	lock := flock.New(path + ".lock")
	require.NoError(t, lock.Lock())
	defer lock.Close()
	f()
}

// Install returns a directory in the cache that fill has filled, now or in an
// earlier run. The name must say the version. fill finds the directory absent.
func Install(t testing.TB, name string, fill func(dir string)) string {
	t.Helper()
	dir := cachePath(t, name)
	locked(t, dir, func() {
		done := filepath.Join(dir, ".installed")
		if _, err := os.Stat(done); err != nil {
			require.NoError(t, os.RemoveAll(dir))
			fill(dir)
			require.NoError(t, os.WriteFile(done, nil, 0o644))
		}
	})
	return dir
}

// Conda installs one version of a conda-forge package and returns its bin directory.
func Conda(t testing.TB, name, version string) string {
	t.Helper()
	return filepath.Join(Install(t, name+"-"+version, func(dir string) {
		Run(t, "", "micromamba", "create", "-q", "-y", "-p", dir, "-c", "conda-forge", name+"="+version)
	}), "bin")
}

// Run runs a command in dir, and fails the test with its output if it fails.
func Run(t testing.TB, dir string, command ...string) {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", strings.Join(command, " "), out)
}

// GoBinary builds the main package in dir, a path from the top of the checkout
// in any of its modules, once a run. The flags go to go build.
func GoBinary(t testing.TB, dir string, flags ...string) string {
	t.Helper()
	source := filepath.Join(Root(t), dir)
	key := fmt.Sprint(source, flags)
	return once(t, "go build "+key, func() string {
		// The path is stable so that go build can skip the link of an unchanged program.
		binary := cachePath(t, fmt.Sprintf("go/%.6x/%s", sha256.Sum256([]byte(key)), filepath.Base(dir)))
		locked(t, binary, func() {
			Run(t, source, append([]string{"go", "build", "-buildvcs=false", "-ldflags=-w", "-o", binary}, flags...)...)
		})
		return binary
	})
}

// Maven builds integration/java/<name>, unless the cache holds a build of the
// same sources and arguments, and returns its class path. The arguments go to
// mvn, and may pick versions ("-Ddubbo.version=3.2.16") or profiles.
func Maven(t testing.TB, name string, args ...string) string {
	t.Helper()
	source := os.DirFS(filepath.Join(Root(t), "integration", "java", name))
	key := fmt.Sprintf("java/%s-%s", name, Digest(t, source, args...))
	dir := Install(t, key, func(dir string) {
		require.NoError(t, os.CopyFS(dir, source))
		mvn := []string{"nice", "mvn", "-q", "-B", "clean", "compile", "dependency:build-classpath",
			"-DincludeScope=runtime", "-Dmdep.outputFile=" + filepath.Join(dir, "classpath")}
		Run(t, dir, append(mvn, args...)...)
	})
	jars, err := os.ReadFile(filepath.Join(dir, "classpath"))
	require.NoError(t, err)
	return filepath.Join(dir, "target", "classes") + ":" + strings.TrimSpace(string(jars))
}

// Digest returns a short hash of words and of a tree of sources, less Maven's output.
func Digest(t testing.TB, source fs.FS, words ...string) string {
	t.Helper()
	sum := sha256.New()
	fmt.Fprintf(sum, "%q", words)
	require.NoError(t, fs.WalkDir(source, ".", func(path string, d fs.DirEntry, err error) error {
		switch {
		case err == nil && d.Name() == "target":
			return fs.SkipDir
		case err != nil || d.IsDir():
			return err
		}
		text, err := fs.ReadFile(source, path)
		fmt.Fprintf(sum, "%q %q", path, text)
		return err
	}))
	return fmt.Sprintf("%.6x", sum.Sum(nil))
}

// Java returns the start of a command line for a JVM that starts quickly and stays small.
func Java(classpath string, heapMiB int) []string {
	return []string{"java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xshare:auto",
		fmt.Sprintf("-Xmx%dm", heapMiB), "-cp", classpath}
}

// TempDir returns a new directory that lasts as long as the test binary. A later
// run removes it.
func TempDir(t testing.TB) string {
	t.Helper()
	run := once(t, "run directory", func() *flock.Flock {
		base := filepath.Join(os.TempDir(), fmt.Sprintf("bowout-test-%d", os.Getuid()))
		var mine *flock.Flock
		locked(t, base, func() {
			runs, _ := filepath.Glob(filepath.Join(base, "*")) // The pattern is well formed.
			for _, dir := range runs {
				lock := flock.New(filepath.Join(dir, "lock"))
				if ended, _ := lock.TryLock(); ended {
					_ = os.RemoveAll(dir) // The run after this one tries again.
				}
				lock.Close()
			}
			require.NoError(t, os.MkdirAll(base, 0o755))
			dir, err := os.MkdirTemp(base, "")
			require.NoError(t, err)
			mine = flock.New(filepath.Join(dir, "lock"))
			require.NoError(t, mine.Lock())
		})
		return mine
	})
	dir, err := os.MkdirTemp(filepath.Dir(run.Path()), "")
	require.NoError(t, err)
	return dir
}
