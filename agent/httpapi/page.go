package httpapi

import (
	"embed"
	"net/http"
)

//go:embed page openapi.yaml
var files embed.FS

// policy lets the page load its own three files and call its own agent. Trusted
// types make the browser refuse any attempt to turn a string into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// file handles a request for an embedded file.
func file(name, contentType string) func(*call) error {
	return func(c *call) error {
		c.w.Header().Set("Content-Type", contentType+"; charset=utf-8")
		c.w.Header().Set("Content-Security-Policy", policy)
		c.w.Header().Set("Referrer-Policy", "no-referrer")
		http.ServeFileFS(c.w, c.r, files, name)
		return nil
	}
}
