// Package secret keeps passwords and tokens out of logs, errors and output.
package secret

import (
	"fmt"
	"io"
	"log/slog"
)

// Placeholder is what a secret that is set prints as.
const Placeholder = "[redacted]"

// Text is a password or token. Only a conversion to string reveals it.
type Text string

func (t Text) String() string {
	if t == "" {
		return ""
	}
	return Placeholder
}

// Format hides the secret from every verb of fmt, the wrong ones included.
func (t Text) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, t.String()) }

// LogValue hides the secret from slog.
func (t Text) LogValue() slog.Value { return slog.StringValue(t.String()) }

// MarshalText hides the secret from JSON and YAML.
func (t Text) MarshalText() ([]byte, error) { return []byte(t.String()), nil }
