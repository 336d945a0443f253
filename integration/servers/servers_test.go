package servers

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/integration/stock"
)

func TestStockClientsRegisterAndWithdraw(t *testing.T) {
	for _, kind := range []Kind{Etcd, Consul} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			url := Shared(t, kind).URL()
			service := stock.Service(url, "", "orders")
			deregister, err := stock.Register(t.Context(), url, "", service, "127.0.0.2:80")
			require.NoError(t, err)
			addresses, err := stock.Lookup(t.Context(), url, "", service)
			require.NoError(t, err)
			require.Equal(t, []string{"127.0.0.2:80"}, addresses)

			require.NoError(t, deregister(t.Context()))
			addresses, err = stock.Lookup(t.Context(), url, "", service)
			require.NoError(t, err)
			require.Empty(t, addresses)
		})
	}
}
