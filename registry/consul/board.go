package consul

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/bowout/bowout/registry"
)

// boardPrefix names the version of the keys' format.
const boardPrefix = "bowout/v1/board/"

// escape is URL escaping with "=" for "%", so that nothing on the way decodes
// it. A leading dot is escaped too, or "." and ".." would be taken for paths.
func escape(s string) string {
	s = strings.ReplaceAll(url.QueryEscape(s), "%", "=")
	if rest, dotted := strings.CutPrefix(s, "."); dotted {
		return "=2E" + rest
	}
	return s
}

func unescape(s string) (string, error) { return url.QueryUnescape(strings.ReplaceAll(s, "=", "%")) }

// boardKey returns a record's key or, with no name, its directory's prefix.
func boardKey(dir, name string) string { return boardPrefix + escape(dir) + "/" + escape(name) }

// Get implements registry.Board.
func (r *Registry) Get(ctx context.Context, dir, name string) (registry.Record, error) {
	var pair *api.KVPair
	err := r.read(ctx, func(ctx context.Context, c *api.Client) (err error) {
		pair, _, err = c.KV().Get(boardKey(dir, name), consistent(ctx))
		return err
	})
	if pair == nil {
		pair = &api.KVPair{}
	}
	return record(name, pair), err
}

// List implements registry.Board.
func (r *Registry) List(ctx context.Context, dir string) ([]registry.Record, error) {
	prefix := boardKey(dir, "")
	var pairs api.KVPairs
	err := r.read(ctx, func(ctx context.Context, c *api.Client) (err error) {
		pairs, _, err = c.KV().List(prefix, consistent(ctx))
		return err
	})
	var records []registry.Record
	for _, pair := range pairs {
		// A key that is not escaped was written by no agent.
		if name, err := unescape(strings.TrimPrefix(pair.Key, prefix)); err == nil && name != "" {
			records = append(records, record(name, pair))
		}
	}
	return records, err
}

func record(name string, pair *api.KVPair) registry.Record {
	return registry.Record{Name: name, Value: pair.Value, Version: strconv.FormatUint(pair.ModifyIndex, 10)}
}

// Put implements registry.Board.
func (r *Registry) Put(ctx context.Context, dir, name string, value []byte) error {
	if err := registry.CheckValue(value); err != nil {
		return err
	}
	return r.write(ctx, func(ctx context.Context, c *api.Client) (err error) {
		opts := new(api.WriteOptions).WithContext(ctx)
		if value == nil {
			_, err = c.KV().Delete(boardKey(dir, name), opts)
		} else {
			_, err = c.KV().Put(&api.KVPair{Key: boardKey(dir, name), Value: value}, opts)
		}
		return err
	})
}

// Swap implements registry.Board.
func (r *Registry) Swap(ctx context.Context, dir, name, version string, value []byte) error {
	index, err := strconv.ParseUint(version, 10, 64)
	if err = errors.Join(err, registry.CheckValue(value)); err != nil {
		return explain(err)
	}
	pair := &api.KVPair{Key: boardKey(dir, name), Value: value, ModifyIndex: index}
	var swapped bool
	err = r.write(ctx, func(ctx context.Context, c *api.Client) (err error) {
		if value == nil {
			swapped, err = deleteAt(ctx, c, pair)
		} else {
			swapped, _, err = c.KV().CAS(pair, new(api.WriteOptions).WithContext(ctx))
		}
		return err
	})
	if err == nil && !swapped {
		return registry.ErrConflict
	}
	return err
}

// deleteAt uses a transaction, because Consul's own conditional delete succeeds
// on a key that someone else has deleted.
func deleteAt(ctx context.Context, c *api.Client, pair *api.KVPair) (bool, error) {
	check := &api.KVTxnOp{Verb: api.KVCheckIndex, Key: pair.Key, Index: pair.ModifyIndex}
	if pair.ModifyIndex == 0 {
		check.Verb = api.KVCheckNotExists
	}
	ok, reply, _, err := c.Txn().Txn(api.TxnOps{{KV: check}, {KV: &api.KVTxnOp{Verb: api.KVDelete, Key: pair.Key}}}, query(ctx))
	if err != nil {
		return false, err
	}
	for _, failed := range reply.Errors {
		if failed.OpIndex == 1 { // Nothing but the policy can stop a plain delete.
			return false, fmt.Errorf("%w (%s)", registry.ErrDenied, failed.What)
		}
	}
	return ok, nil
}

// Notify implements registry.Board.
func (r *Registry) Notify(ctx context.Context, dir, name string) (<-chan struct{}, error) {
	prefix := boardKey(dir, name)
	return r.watch(ctx, "kv "+prefix, func(c *api.Client, q *api.QueryOptions) (*api.QueryMeta, error) {
		_, meta, err := c.KV().Keys(prefix, "", q)
		return meta, err
	})
}
