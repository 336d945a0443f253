package registry

import (
	"context"
	"errors"
	"fmt"
)

// MaxValue is the size of the largest record, below the limit of every back end.
const MaxValue = 400 << 10

// ErrConflict means that a record was not at the version given.
var ErrConflict = errors.New("the record was changed by someone else")

// Board is the store that agents share. Records outlive sessions, agents and
// server restarts, and no consumer mistakes one for an entry. Reads are
// linearizable: they see every write that finished before they began.
//
// A record lives in a directory under a name. Both are non-empty strings of at
// most 512 bytes, with any characters; the back end escapes them. Directories
// do not nest, and an empty one leaves nothing behind. Values are JSON text.
type Board interface {
	// Get returns a record. An absent one has no Value, and the Version that
	// Swap needs to create it.
	Get(ctx context.Context, dir, name string) (Record, error)
	// List returns the records of a directory, in any order.
	List(ctx context.Context, dir string) ([]Record, error)
	// Put writes a record whatever its version. A nil value deletes it.
	Put(ctx context.Context, dir, name string, value []byte) error
	// Swap is Put if the record is still at version, and ErrConflict otherwise.
	Swap(ctx context.Context, dir, name, version string, value []byte) error
	// Notify signals on the channel after any change to the record, or to any in
	// the directory if name is empty, until ctx ends. It returns once the watch
	// is in place. The watch mends itself after an outage, and then signals.
	// Signals coalesce and may be spurious.
	Notify(ctx context.Context, dir, name string) (<-chan struct{}, error)
}

// Record is one value on a Board.
type Record struct {
	Name    string
	Value   []byte
	Version string
}

// Signal sends a coalescing signal on ch, which must have a buffer of one.
func Signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// CheckValue refuses a value larger than MaxValue.
func CheckValue(value []byte) error {
	if len(value) > MaxValue {
		return fmt.Errorf("a record of %d bytes is over the limit of %d", len(value), MaxValue)
	}
	return nil
}
