package zookeeper

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/bowout/bowout/registry"
)

// boardDir holds a node for each directory, and under it one for each record.
//
// A node's version starts over when it is created again, so a version alone
// would let a swap overwrite a record that was deleted and written anew. Each
// record therefore has one child with a random name, which every write checks.
// Its data is a line with the format version and that name, and then the value.
//
// Every write also touches the directory's node, so that one watch covers it.
const (
	boardDir     = home + "/board"
	recordFormat = "bowout.v1 "
	maxName      = 512
)

// stored is a record as it is in ZooKeeper. The zero value is an absent one.
type stored struct {
	value []byte
	life  string
	stat  *zk.Stat
}

func parseStored(data []byte, stat *zk.Stat) stored {
	header, value, _ := bytes.Cut(data, []byte("\n"))
	life, ok := strings.CutPrefix(string(header), recordFormat)
	if !ok || life == "" || life != escape(life) {
		// Somebody else wrote this. The reader of the value will find it wanting.
		return stored{value: data, stat: stat}
	}
	return stored{value: value, life: life, stat: stat}
}

func (s stored) record(name string) registry.Record {
	if s.stat == nil {
		return registry.Record{Name: name}
	}
	return registry.Record{Name: name, Value: s.value, Version: fmt.Sprint(s.stat.Mzxid)}
}

// escape turns any text into the name of one node.
func escape(text string) string {
	if text == "." || text == ".." {
		return strings.ReplaceAll(text, ".", "%2E")
	}
	return url.QueryEscape(text)
}

// boardPath returns the node of a directory, or of a record in it.
func boardPath(names ...string) (string, error) {
	node := boardDir
	for _, name := range names {
		if name == "" || len(name) > maxName {
			return "", fmt.Errorf("zookeeper: the name of a record or directory must have 1 to %d bytes", maxName)
		}
		node += "/" + escape(name)
	}
	return node, nil
}

// Get implements registry.Board.
func (r *Registry) Get(ctx context.Context, dir, name string) (registry.Record, error) {
	node, err := boardPath(dir, name)
	if err != nil {
		return registry.Record{}, err
	}
	return query(ctx, r.client, func(t tree) (registry.Record, error) {
		data, stat, err := t.get(node)
		return parseStored(data, stat).record(name), err
	})
}

// List implements registry.Board.
func (r *Registry) List(ctx context.Context, dir string) ([]registry.Record, error) {
	node, err := boardPath(dir)
	if err != nil {
		return nil, err
	}
	return query(ctx, r.client, func(t tree) ([]registry.Record, error) {
		names, _, err := t.children(node)
		if err != nil {
			return nil, err
		}
		records := make([]registry.Record, len(names))
		err = t.contents(node, names, func(i int, data []byte, stat *zk.Stat) {
			if name, err := url.QueryUnescape(names[i]); err == nil {
				records[i] = parseStored(data, stat).record(name)
			}
		})
		return slices.DeleteFunc(records, func(r registry.Record) bool { return r.Name == "" }), err
	})
}

// Put implements registry.Board.
func (r *Registry) Put(ctx context.Context, dir, name string, value []byte) error {
	return r.write(ctx, dir, name, value, func(string) bool { return true })
}

// Swap implements registry.Board.
func (r *Registry) Swap(ctx context.Context, dir, name, version string, value []byte) error {
	return r.write(ctx, dir, name, value, func(current string) bool { return current == version })
}

func (r *Registry) write(ctx context.Context, dir, name string, value []byte, expected func(version string) bool) error {
	node, err := boardPath(dir, name)
	if err != nil {
		return err
	}
	if err := registry.CheckValue(value); err != nil {
		return fmt.Errorf("zookeeper: %w", err)
	}
	return r.client.change(ctx, func(t tree) error {
		data, stat, err := t.get(node)
		old := parseStored(data, stat)
		switch {
		case err != nil:
			return err
		case !expected(old.record(name).Version):
			return registry.ErrConflict
		case value == nil:
			return t.deleteRecord(node, old)
		}
		return t.putRecord(node, old, value)
	})
}

func (t tree) putRecord(node string, old stored, value []byte) error {
	touch := t.set(path.Dir(node), nil, anyVersion)
	encode := func(life string) []byte { return append([]byte(recordFormat+life+"\n"), value...) }
	if old.life != "" && old.stat.NumChildren > 0 {
		return t.multi(t.check(node+"/"+old.life, anyVersion), t.set(node, encode(old.life), old.stat.Version), touch)
	}
	acl, err := t.ownACL()
	if err != nil {
		return err
	}
	ops, err := t.mkdir(path.Dir(node), acl)
	if err != nil {
		return err
	}
	drop, err := t.dropRecord(node, old)
	if err != nil {
		return err
	}
	life := rand.Text()
	return t.multi(append(append(ops, drop...), t.create(node, encode(life), acl), t.create(node+"/"+life, nil, acl), touch)...)
}

func (t tree) deleteRecord(node string, old stored) error {
	ops, err := t.dropRecord(node, old)
	if err == nil && len(ops) > 0 {
		err = t.multi(append(ops, t.set(path.Dir(node), nil, anyVersion))...)
	}
	if err != nil {
		return err
	}
	return t.prune(path.Dir(node))
}

// dropRecord returns the steps that delete a record if it is still as it was read.
func (t tree) dropRecord(node string, old stored) ([]op, error) {
	if old.stat == nil {
		return nil, nil
	}
	lives := []string{old.life}
	if old.life == "" || old.stat.NumChildren != 1 {
		names, stat, err := t.children(node)
		if err != nil {
			return nil, err
		}
		if stat == nil || stat.Czxid != old.stat.Czxid {
			return nil, zk.ErrBadVersion
		}
		lives = names
	}
	var ops []op
	for _, life := range lives {
		ops = append(ops, t.delete(node+"/"+life, anyVersion))
	}
	return append(ops, t.delete(node, old.stat.Version)), nil
}

// Notify implements registry.Board.
func (r *Registry) Notify(ctx context.Context, dir, name string) (<-chan struct{}, error) {
	names := []string{dir, name}
	if name == "" {
		names = names[:1]
	}
	node, err := boardPath(names...)
	if err != nil {
		return nil, err
	}
	signal := make(chan struct{}, 1)
	if err := r.client.follow(ctx, signal, onNode(node)); err != nil {
		return nil, err
	}
	return signal, nil
}
