package etcd

import (
	"context"
	"errors"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/stats"

	"github.com/bowout/bowout/internal/wait"
	"github.com/bowout/bowout/registry"
)

// watchLimit bounds the wait for the server to confirm a watch.
const watchLimit = 10 * time.Second

// links tells when a connection to a member has ended. Whatever answers next
// may have been restored from a backup, so no revision seen before can be trusted.
type links struct {
	mu     sync.Mutex
	intact context.Context
	end    context.CancelFunc
}

func newLinks() *links {
	l := &links{}
	l.intact, l.end = context.WithCancel(context.Background())
	return l
}

// era returns a context that ends when the next connection does.
func (l *links) era() context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.intact
}

func (l *links) HandleConn(_ context.Context, event stats.ConnStats) {
	if _, ended := event.(*stats.ConnEnd); ended {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.end()
		l.intact, l.end = context.WithCancel(context.Background())
	}
}

func (*links) HandleRPC(context.Context, stats.RPCStats)                         {}
func (*links) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (*links) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }

// watch signals after any change to a key, or to a range of keys. It never
// resumes from an old revision, so compaction cannot break it: after any
// trouble it starts again from the present, and signals.
func (r *Registry) watch(ctx context.Context, key string, opts ...clientv3.OpOption) (<-chan struct{}, error) {
	opts = append(opts, clientv3.WithCreatedNotify())
	events, stop, err := r.subscribe(ctx, r.client.Watcher, key, opts)
	signals := make(chan struct{}, 1)
	var own clientv3.Watcher
	// A stream keeps the member and the token that it began with, and either may
	// be the trouble, so a watch that has failed gets a stream of its own.
	again := func() error {
		if own != nil {
			own.Close()
		}
		own = clientv3.NewWatcher(r.client)
		events, stop, err = r.subscribe(ctx, own, key, opts)
		return err
	}
	if err != nil && again() != nil {
		own.Close()
		return nil, err
	}
	go func() {
		for {
			for range events {
				registry.Signal(signals)
			}
			stop()
			for pause := retryPause; ; pause = min(2*pause, time.Second) {
				if !wait.Sleep(ctx, pause) || r.client.Ctx().Err() != nil {
					if own != nil {
						own.Close()
					}
					return
				}
				if again() == nil {
					break
				}
				r.log.Debug("etcd watch is not restored yet", "key", key, "error", err)
			}
			registry.Signal(signals)
		}
	}()
	return signals, nil
}

// subscribe returns a watch that the server has confirmed, and its cancel function.
func (r *Registry) subscribe(ctx context.Context, w clientv3.Watcher, key string, opts []clientv3.OpOption) (clientv3.WatchChan, func(), error) {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	detach := context.AfterFunc(r.links.era(), cancel)
	stop := func() { detach(); cancel() }
	defer time.AfterFunc(watchLimit, cancel).Stop()

	events := w.Watch(ctx, key, opts...)
	first := <-events
	err := first.Err()
	if err == nil && !first.Created {
		err = errors.New("the server did not confirm a watch")
	}
	if err != nil {
		stop()
		return nil, nil, explain(ctx, err)
	}
	return events, stop, nil
}
