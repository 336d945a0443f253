// Package sink subscribes on behalf of programs that cannot: HAProxy, nginx, and
// whatever a command or a webhook can reach.
package sink

// Config is one sink.
type Config struct {
	Name     string   `mapstructure:"name"`
	Services []string `mapstructure:"services"`
}
