package etcd

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/bowout/bowout/registry"
)

// boardKey returns a record's key or, with no name, its directory's prefix.
func boardKey(dir, name string) string {
	return boardPrefix + url.QueryEscape(dir) + "/" + url.QueryEscape(name)
}

// Get implements registry.Board.
func (r *Registry) Get(ctx context.Context, dir, name string) (registry.Record, error) {
	results, _, err := r.read(ctx, clientv3.OpGet(boardKey(dir, name)))
	if err != nil {
		return registry.Record{}, err
	}
	return record(name, only(results[0])), nil
}

// List implements registry.Board.
func (r *Registry) List(ctx context.Context, dir string) ([]registry.Record, error) {
	prefix := boardKey(dir, "")
	results, _, err := r.read(ctx, clientv3.OpGet(prefix, clientv3.WithPrefix()))
	if err != nil {
		return nil, err
	}
	var records []registry.Record
	for _, kv := range results[0].Kvs {
		// A key that is not escaped was written by no agent.
		if name, err := url.QueryUnescape(strings.TrimPrefix(string(kv.Key), prefix)); err == nil {
			records = append(records, record(name, kv))
		}
	}
	return records, nil
}

func record(name string, kv *keyValue) registry.Record {
	return registry.Record{Name: name, Value: kv.GetValue(), Version: strconv.FormatInt(kv.GetModRevision(), 10)}
}

// Put implements registry.Board.
func (r *Registry) Put(ctx context.Context, dir, name string, value []byte) error {
	return r.store(ctx, boardKey(dir, name), value)
}

// Swap implements registry.Board.
func (r *Registry) Swap(ctx context.Context, dir, name, version string, value []byte) error {
	revision, err := strconv.ParseInt(version, 10, 64)
	if err != nil {
		return fmt.Errorf("etcd: bad version: %w", err)
	}
	key := boardKey(dir, name)
	return r.store(ctx, key, value, unchanged(key, revision))
}

func (r *Registry) store(ctx context.Context, key string, value []byte, when ...clientv3.Cmp) error {
	if err := registry.CheckValue(value); err != nil {
		return err
	}
	op := clientv3.OpDelete(key)
	if value != nil {
		op = clientv3.OpPut(key, string(value))
	}
	reply, err := r.txn(ctx, atMostOnce, when, op)
	if err == nil && !reply.Succeeded {
		return registry.ErrConflict
	}
	return err
}

// Notify implements registry.Board.
func (r *Registry) Notify(ctx context.Context, dir, name string) (<-chan struct{}, error) {
	if name == "" {
		return r.watch(ctx, boardKey(dir, ""), clientv3.WithPrefix())
	}
	return r.watch(ctx, boardKey(dir, name))
}
