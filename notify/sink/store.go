package sink

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

const storeVersion = 1

// store keeps what a sink has applied. A driver saves before it blocks anything, so
// that after a crash it can tell its own blocks from an operator's.
type store[T any] struct {
	path  string
	state T
	saved []byte // nil until loaded
}

type stored[T any] struct {
	Version int `json:"version"`
	State   *T  `json:"state"`
}

func newStore[T any](cfg Config, kind string) store[T] {
	return store[T]{path: filepath.Join(cfg.StateDir, "sinks", cfg.Name+"."+kind+".json")}
}

// load reads the file, unless it has already.
func (s *store[T]) load() error {
	if s.saved != nil {
		return nil
	}
	text, err := os.ReadFile(s.path)
	if file := (stored[T]{State: &s.state}); err == nil {
		if json.Unmarshal(text, &file) != nil || file.Version != storeVersion {
			return fmt.Errorf("%s is damaged or not of version %d: remove it, and lift by hand what it had blocked", s.path, storeVersion)
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.saved, err = json.Marshal(stored[T]{storeVersion, &s.state})
	return err
}

// save writes the state if it has changed.
func (s *store[T]) save() error {
	text, err := json.Marshal(stored[T]{storeVersion, &s.state})
	if err != nil || bytes.Equal(text, s.saved) {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(s.path), 0o700); err != nil {
		return err
	}
	if err := renameio.WriteFile(s.path, text, 0o600); err != nil {
		return err
	}
	s.saved = text
	return nil
}
