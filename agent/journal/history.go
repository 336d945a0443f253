package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/bowout/bowout/agent/api"
)

// historyBytes is the size at which the history starts a new file. It keeps two.
const historyBytes = 1 << 20

func (s *Store) historyFiles() (older, newer string) {
	return filepath.Join(s.dir, "history.1.jsonl"), filepath.Join(s.dir, "history.jsonl")
}

// Append adds an event to the history.
func (s *Store) Append(event api.Event) error {
	line, err := json.Marshal(envelope[api.Event]{format, event})
	if err != nil {
		return err
	}
	s.history.Lock()
	defer s.history.Unlock()
	older, newer := s.historyFiles()
	if info, err := os.Stat(newer); err == nil && info.Size() >= historyBytes {
		if err := os.Rename(newer, older); err != nil {
			return err
		}
	}
	file, err := os.OpenFile(newer, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	// The newline comes first, so that a line cut off by a crash spoils only itself.
	_, err = file.Write(append([]byte{'\n'}, line...))
	return errors.Join(err, file.Close())
}

// History returns the latest events, oldest first. A limit of 0 is none.
func (s *Store) History(limit int) ([]api.Event, error) {
	s.history.Lock()
	defer s.history.Unlock()
	events := []api.Event{}
	older, newer := s.historyFiles()
	for _, path := range []string{older, newer} {
		text, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for line := range bytes.Lines(text) {
			if event, err := parse[api.Event](line); err == nil {
				events = append(events, event)
			}
		}
	}
	if limit > 0 {
		events = events[max(0, len(events)-limit):]
	}
	return events, nil
}
