// Package registrytest is the conformance suite that every back end passes. It
// sees the server only through the back end and through a Harness, which acts
// as providers, consumers and operators do.
package registrytest

import (
	"context"
	"testing"

	"github.com/bowout/bowout/registry"
)

// Harness is one layout on one real server.
type Harness interface {
	// Open returns a new connection, and closes it when the test ends.
	Open(t *testing.T) registry.Registry
	// Layout is what Entry.Layout must say.
	Layout() string
	// Service turns an application's name into the name that consumers look up.
	Service(application string) string
	// Own registers an entry from another process, which lives until the test ends.
	Own(t *testing.T, service, address string) Owner
	// Lookup returns the sorted addresses that the most careless stock consumer sees.
	Lookup(ctx context.Context, service string) ([]string, error)
	// Faults returns what else can be done to this layout.
	Faults() Faults
	// Private returns a harness on a server that the test may stop.
	Private(t *testing.T) (Harness, Server)
}

// Owner is the process that registered an entry.
type Owner interface {
	// Deregister withdraws the entry as a clean stop does.
	Deregister(t *testing.T)
	// Kill ends the process with no word to the registry.
	Kill()
}

// Server is a registry that keeps its data over a stop.
type Server interface {
	Stop()
	Start(t testing.TB)
}

// Faults are changes from outside that only some layouts allow, and limits that
// only some have. The suite leaves out the test of a function that is nil.
type Faults struct {
	// Foreign writes a record in no known layout that mentions address, where
	// the back end looks for entries. It belongs to the given service.
	Foreign func(t *testing.T, service, address string)
	// CutShort makes only the first write of a mark that takes several.
	CutShort func(t *testing.T, e registry.Entry)

	// The rest are limits of the registry, which its page in docs/ must state.

	// AnonymousMark: a mark cannot be told from an operator's, so it is Disabled.
	AnonymousMark bool
	// UnseenWithdrawal: an owner that withdraws a marked entry leaves no trace,
	// so Unmark brings it back until Remove is called.
	UnseenWithdrawal bool
}
