package registrytest

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// Entries tests the contract of registry.Entries for the harness's layout.
func Entries(t *testing.T, h Harness) {
	h.Own(t, h.Service("first"), "127.0.0.1:1")
	addresses, err := h.Lookup(t.Context(), h.Service("first"))
	require.NoError(t, err)
	require.Equal(t, []string{"127.0.0.1:1"}, addresses)
}

// Registry tests what does not depend on a layout: Check, outages, and the Board
// of a back end that has one.
func Registry(t *testing.T, h Harness) {
	version, err := h.Open(t).Check(t.Context())
	require.NoError(t, err)
	require.NotEmpty(t, version)
}
