package registrytest

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/bowout/bowout/registry"
)

var boardTests = map[string]func(boards){
	"BoardReadsItsWrites": testPutAndGet,
	"BoardNames":          testNames,
	"BoardSwap":           testSwap,
	"BoardSwapRace":       testSwapRace,
	"BoardNotify":         testNotify,
	"BoardIsNoEntry":      testNoEntry,
}

// boards are two agents' connections, and a directory of their own.
type boards struct {
	scene
	a, b registry.Board
	dir  string
}

func (s boards) put(dir, name, value string) {
	s.Helper()
	var data []byte
	if value != "" {
		data = []byte(value)
	}
	require.NoError(s, s.a.Put(s.ctx, dir, name, data))
}

func (s boards) get(dir, name string) registry.Record {
	s.Helper()
	record, err := s.b.Get(s.ctx, dir, name)
	require.NoError(s, err)
	return record
}

func (s boards) list(dir string) map[string]string {
	s.Helper()
	records, err := s.b.List(s.ctx, dir)
	require.NoError(s, err)
	values := map[string]string{}
	for _, r := range records {
		values[r.Name] = string(r.Value)
	}
	require.Len(s, records, len(values))
	return values
}

func testPutAndGet(s boards) {
	assert.Empty(s, s.get(s.dir, "a").Value)
	assert.Empty(s, s.list(s.dir))
	s.put(s.dir, "a", "")
	for i := range 10 {
		value := strconv.Itoa(i)
		s.put(s.dir, "a", value)
		require.Equal(s, value, string(s.get(s.dir, "a").Value))
		require.Equal(s, map[string]string{"a": value}, s.list(s.dir))
	}
	largest := `"` + strings.Repeat("x", registry.MaxValue-2) + `"`
	s.put(s.dir, "a", largest)
	require.True(s, largest == string(s.get(s.dir, "a").Value), "the largest value")
	s.put(s.dir, "a", "")
	assert.Empty(s, s.get(s.dir, "a").Value)
	assert.Empty(s, s.list(s.dir))

	writer := s.h.Open(s.T)
	require.NoError(s, writer.(registry.Board).Put(s.ctx, s.dir, "b", []byte(`"é <&>"`)))
	require.NoError(s, writer.Close())
	assert.Equal(s, `"é <&>"`, string(s.get(s.dir, "b").Value), "a record after its writer has gone")
	s.put(s.dir, "b", "")
}

func testNames(s boards) {
	names := []string{
		"a", "A", "a/b", "a%2Fb", "a/", "/", ".", "..", "a b", "a+b", "a_b", "*", "?recurse", "#", "[::1]:80",
		"g/com.example.Orders:1.0", "服务", "\x00\n", "\xff", strings.Repeat("/", 512),
	}
	want := map[string]string{}
	for i, name := range names {
		want[name] = strconv.Itoa(i)
		s.put(s.dir, name, want[name])
	}
	dirOf := func(name string) string { return (s.dir + name)[:min(512, len(s.dir+name))] }
	for _, name := range names {
		s.put(dirOf(name), name, want[name])
	}
	require.Equal(s, want, s.list(s.dir))
	for _, name := range names {
		record := s.get(s.dir, name)
		assert.Equal(s, name, record.Name)
		assert.Equal(s, want[name], string(record.Value), "%q", name)
		assert.Equal(s, map[string]string{name: want[name]}, s.list(dirOf(name)))
		s.put(s.dir, name, "")
		s.put(dirOf(name), name, "")
	}
	assert.Empty(s, s.list(s.dir))
}

func testSwap(s boards) {
	swap := func(version string, value []byte) error { return s.a.Swap(s.ctx, s.dir, "a", version, value) }
	absent := s.get(s.dir, "a").Version
	require.NoError(s, swap(absent, nil), "deleting what is absent")
	absent = s.get(s.dir, "a").Version
	require.NoError(s, swap(absent, []byte(`1`)))
	require.ErrorIs(s, swap(absent, []byte(`2`)), registry.ErrConflict)
	require.ErrorIs(s, swap(absent, nil), registry.ErrConflict)

	first := s.get(s.dir, "a")
	require.Equal(s, `1`, string(first.Value))
	require.NoError(s, swap(first.Version, []byte(`2`)))
	require.ErrorIs(s, swap(first.Version, []byte(`3`)), registry.ErrConflict)
	require.ErrorIs(s, swap(first.Version, nil), registry.ErrConflict)

	listed, err := s.b.List(s.ctx, s.dir)
	require.NoError(s, err)
	require.Len(s, listed, 1)
	require.NoError(s, swap(listed[0].Version, nil))
	assert.Empty(s, s.list(s.dir))
	require.ErrorIs(s, swap(listed[0].Version, []byte(`4`)), registry.ErrConflict, "a deleted record")

	require.NoError(s, swap(s.get(s.dir, "a").Version, []byte(`5`)))
	require.ErrorIs(s, swap(first.Version, []byte(`6`)), registry.ErrConflict, "a record that was made anew")
	assert.Equal(s, `5`, string(s.get(s.dir, "a").Value))
	s.put(s.dir, "a", "")
}

// testSwapRace counts from an absent record, with several writers at once.
func testSwapRace(s boards) {
	const writers, each = 4, 5
	var group errgroup.Group
	for i := range writers {
		board := []registry.Board{s.a, s.b}[i%2]
		group.Go(func() error {
			for done := 0; done < each; {
				record, err := board.Get(s.ctx, s.dir, "count")
				if err != nil {
					return err
				}
				n, _ := strconv.Atoi(string(record.Value)) // An absent record counts as 0.
				err = board.Swap(s.ctx, s.dir, "count", record.Version, []byte(strconv.Itoa(n+1)))
				if err == nil {
					done++
				} else if !errors.Is(err, registry.ErrConflict) {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(s, group.Wait())
	assert.Equal(s, strconv.Itoa(writers*each), string(s.get(s.dir, "count").Value))
	s.put(s.dir, "count", "")
}

func testNotify(s boards) {
	// One watcher's end must not end another's watch of the same thing.
	brief, cancel := context.WithCancel(s.ctx)
	defer cancel()
	for _, name := range []string{"", "a/b"} {
		_, err := s.b.Notify(brief, s.dir, name)
		require.NoError(s, err)
	}
	dir, err := s.b.Notify(s.ctx, s.dir, "")
	require.NoError(s, err)
	record, err := s.b.Notify(s.ctx, s.dir, "a/b")
	require.NoError(s, err)
	cancel()
	for _, value := range []string{`1`, `2`, "", `3`, ""} {
		s.signals(dir, func() { s.signals(record, func() { s.put(s.dir, "a/b", value) }) })
	}

	// The watch is in place as soon as Notify returns.
	fresh, err := s.b.Notify(s.ctx, s.dir, "c")
	require.NoError(s, err)
	s.put(s.dir, "c", `1`)
	s.eventually(func(c *assert.CollectT) { assert.NotEmpty(c, fresh) })
	s.put(s.dir, "c", "")
}

func testNoEntry(s boards) {
	s.put(s.service, s.address, `{"Op":0,"Addr":"`+s.address+`"}`)
	found, err := s.r.Find(s.ctx, s.hosts)
	require.NoError(s, err)
	assert.Empty(s, found)
	assert.Empty(s, s.lookup(s))
	s.put(s.service, s.address, "")
}
