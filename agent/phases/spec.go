// Package phases orders and runs the built-in phases and the user's as one graph.
package phases

import "time"

// The built-in phases.
const (
	Guard      = "guard"
	Mark       = "mark"
	Notify     = "notify"
	Drain      = "drain"
	Deregister = "deregister"
	Stop       = "stop"
	Ready      = "ready"
	Unmark     = "unmark"
)

// Spec is a phase as configured. One with a built-in name adds to that phase.
type Spec struct {
	Name      string        `mapstructure:"name"`
	DependsOn []string      `mapstructure:"depends_on"`
	Timeout   time.Duration `mapstructure:"timeout"`
	// Recover, true unless set, lets the sequence go on after a task has failed.
	Recover *bool  `mapstructure:"recover"`
	Enabled *bool  `mapstructure:"enabled"`
	Tasks   []Task `mapstructure:"tasks"`
}

// Task is either a command or an HTTP call.
type Task struct {
	Name    string   `mapstructure:"name"`
	Command []string `mapstructure:"command"`
	URL     string   `mapstructure:"url"`
	Method  string   `mapstructure:"method"`
}
