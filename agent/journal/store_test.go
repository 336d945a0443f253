package journal

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bowout/bowout/agent/api"
	"github.com/stretchr/testify/require"
)

var quiet = slog.New(slog.DiscardHandler)

func open(t *testing.T, dir string) *Store {
	s, err := Open(dir, quiet)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func contents(t *testing.T, path ...string) string {
	text, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(text)
}

// The directory in testdata is as released. Every later version must open it whole.
func TestFormatOneOpensWhole(t *testing.T) {
	const released = "testdata/format1"
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(released)))
	s := open(t, dir)
	require.Equal(t, "agent-1", s.AgentID)

	records, err := s.Records()
	require.NoError(t, err)
	require.NoError(t, s.Save(records[0]))
	workers, err := s.Workers()
	require.NoError(t, err)
	require.NoError(t, s.SaveWorkers(workers))
	restored, err := s.Restored()
	require.NoError(t, err)
	require.NoError(t, s.SaveRestored(restored))
	for _, name := range []string{"offline/r1.json", "workers.json", "restored.json"} {
		require.JSONEq(t, contents(t, released, name), contents(t, dir, name))
	}
	events, err := s.History(0)
	require.NoError(t, err)
	require.EqualValues(t, 27, events[0].ElapsedMS)
}

func TestOneAgentAtATime(t *testing.T) {
	dir := t.TempDir()
	require.True(t, open(t, dir).First)
	_, err := Open(dir, quiet)
	require.ErrorContains(t, err, "another agent")
}

func TestCutOffRecordIsSetAsideAndOthersOpen(t *testing.T) {
	s := open(t, t.TempDir())
	require.NoError(t, s.Save(Record{ID: "cut"}))
	require.NoError(t, s.Save(Record{ID: "whole"}))
	path := filepath.Join(s.dir, recordFile("cut"))
	require.NoError(t, os.Truncate(path, 30))
	records, err := s.Records()
	require.NoError(t, err)
	require.Len(t, records, 1)
	require.FileExists(t, path+".damaged")
}

func TestLaterFormatIsRefusedAndKept(t *testing.T) {
	s := open(t, t.TempDir())
	path := filepath.Join(s.dir, recordFile("next"))
	require.NoError(t, os.WriteFile(path, []byte(`{"format":2,"data":7}`), 0o600))
	_, err := s.Records()
	require.ErrorContains(t, err, "format 2")
	require.FileExists(t, path)
}

func TestHistoryIsBoundedAndSurvivesACutOffLine(t *testing.T) {
	s := open(t, t.TempDir())
	for i := range 400 {
		require.NoError(t, s.Append(api.Event{ElapsedMS: int64(i), Detail: strings.Repeat("x", 10<<10)}))
	}
	older, newer := s.historyFiles()
	require.Less(t, len(contents(t, older))+len(contents(t, newer)), 2*historyBytes+(30<<10))

	require.NoError(t, os.Truncate(newer, int64(len(contents(t, newer))-10)))
	require.NoError(t, s.Append(api.Event{ElapsedMS: 400}))
	events, err := s.History(2)
	require.NoError(t, err)
	require.Equal(t, []int64{398, 400}, []int64{events[0].ElapsedMS, events[1].ElapsedMS})
}
