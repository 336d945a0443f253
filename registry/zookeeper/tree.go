package zookeeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"sync/atomic"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"
)

const (
	anyVersion = -1
	// pipeline is how many requests one operation keeps in flight.
	pipeline = 128
)

// tree is one operation's view of the nodes under the chroot. Where a read
// returns a nil Stat and no error, the node is absent.
type tree struct {
	*session
	client *client
	ctx    context.Context
	// moved is the session's channel as it was when the operation began.
	moved <-chan struct{}
}

func (t tree) abs(node string) string {
	return cmp.Or(strings.TrimSuffix(t.client.chroot+node, "/"), "/")
}

// read makes one request about a node.
func read[T any](t tree, node string, request func(string) (T, *zk.Stat, error)) (value T, stat *zk.Stat, err error) {
	if err := t.ctx.Err(); err != nil {
		return value, nil, err
	}
	value, stat, err = request(t.abs(node))
	switch {
	case errors.Is(err, zk.ErrNoNode):
		return value, nil, nil
	case err != nil:
		return value, nil, fmt.Errorf("read %q: %w", node, err)
	}
	return value, stat, nil
}

func (t tree) get(node string) ([]byte, *zk.Stat, error) { return read(t, node, t.conn.Get) }

func (t tree) children(node string) ([]string, *zk.Stat, error) {
	return read(t, node, t.conn.Children)
}

func (t tree) stat(node string) (*zk.Stat, error) {
	exists, stat, err := read(t, node, t.conn.Exists)
	if !exists {
		return nil, err
	}
	return stat, err
}

// sync returns once the server has applied all that the leader has committed.
func (t tree) sync() error {
	if err := t.ctx.Err(); err != nil {
		return err
	}
	_, err := t.conn.Sync("/")
	return err
}

// contents calls visit, concurrently, for each child of dir that is still there.
func (t tree) contents(dir string, names []string, visit func(i int, data []byte, stat *zk.Stat)) error {
	// A goroutine costs more than a read, so each of them makes several.
	return spread(len(names), max(4, len(names)/16), func(i int) error {
		data, stat, err := t.get(dir + "/" + names[i])
		if stat != nil {
			visit(i, data, stat)
		}
		return err
	})
}

// each calls f for 0 to n-1, enough at a time to hide the round trips.
func each(n int, f func(i int) error) error { return spread(n, pipeline, f) }

func spread(n, width int, f func(i int) error) error {
	var (
		workers errgroup.Group
		next    atomic.Int64
	)
	for range min(n, width, pipeline) {
		workers.Go(func() error {
			for i := int(next.Add(1)); i <= n; i = int(next.Add(1)) {
				if err := f(i - 1); err != nil {
					next.Store(int64(n))
					return err
				}
			}
			return nil
		})
	}
	return workers.Wait()
}

// op is one step of a transaction.
type op struct {
	// what describes the step in an error.
	what string
	// request is one of the library's request types, which share no interface.
	request any
}

func (t tree) create(node string, data []byte, acl []zk.ACL) op {
	return op{"create " + node, &zk.CreateRequest{Path: t.abs(node), Data: data, Acl: acl}}
}

func (t tree) set(node string, data []byte, version int32) op {
	return op{"write " + node, &zk.SetDataRequest{Path: t.abs(node), Data: data, Version: version}}
}

func (t tree) delete(node string, version int32) op {
	return op{"delete " + node, &zk.DeleteRequest{Path: t.abs(node), Version: version}}
}

func (t tree) check(node string, version int32) op {
	return op{"check " + node, &zk.CheckVersionRequest{Path: t.abs(node), Version: version}}
}

// multi makes all the steps or none.
func (t tree) multi(ops ...op) error {
	if err := t.ctx.Err(); err != nil || len(ops) == 0 {
		return err
	}
	requests := make([]any, len(ops))
	for i, op := range ops {
		requests[i] = op.request
	}
	results, err := t.conn.Multi(requests...)
	for i, result := range results {
		if result.Error != nil {
			return fmt.Errorf("%q: %w", ops[i].what, result.Error)
		}
	}
	return err
}

// prune deletes one of our directories if it is empty.
func (t tree) prune(dir string) error {
	stat, err := t.stat(dir)
	if stat == nil || stat.NumChildren > 0 {
		return err
	}
	if err := t.multi(t.delete(dir, anyVersion)); !errors.Is(err, zk.ErrNotEmpty) && !errors.Is(err, zk.ErrNoNode) {
		return err
	}
	return nil
}

// mkdir returns the steps that create what is missing of dir.
func (t tree) mkdir(dir string, acl []zk.ACL) ([]op, error) {
	if stat, err := t.stat(dir); stat != nil || err != nil || dir == "/" {
		return nil, err
	}
	ops, err := t.mkdir(path.Dir(dir), acl)
	return append(ops, t.create(dir, nil, acl)), err
}

// aclOf returns a node's ACL in a form that a new node can be given.
func (t tree) aclOf(node string) ([]zk.ACL, *zk.Stat, error) {
	acl, stat, err := read(t, node, t.conn.GetACL)
	for _, entry := range acl {
		// The server hides password hashes from those who may not change the ACL.
		if entry.Scheme == "digest" && strings.HasSuffix(entry.ID, ":x") {
			return nil, nil, fmt.Errorf("copying the ACL of %q needs the admin right on it: %w", node, zk.ErrNoAuth)
		}
	}
	return acl, stat, err
}

// ownACL returns the ACL for our own nodes, which is that of home. It creates
// home if need be: open to all, or with credentials only to those who share them.
func (t tree) ownACL() ([]zk.ACL, error) {
	if acl := t.acl.Load(); acl != nil {
		return *acl, nil
	}
	acl, stat, err := t.aclOf(home)
	if err != nil {
		return nil, err
	}
	if stat != nil {
		t.acl.Store(&acl)
		return acl, nil
	}
	acl = zk.WorldACL(zk.PermAll)
	if t.client.opts.Username != "" {
		acl = zk.AuthACL(zk.PermAll)
	}
	return acl, t.multi(t.create(home, nil, acl))
}
