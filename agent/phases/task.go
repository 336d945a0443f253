package phases

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/bowout/bowout/providers"
)

var methods = []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}

func (t Task) check() error {
	if (len(t.Command) == 0) == (t.URL == "") {
		return errors.New("give either command or url")
	}
	if t.URL == "" {
		if t.Command[0] == "" {
			return errors.New("command names no program")
		}
		if t.Method != "" {
			return errors.New("method goes with url, not with command")
		}
		return nil
	}
	if u, err := url.Parse(t.URL); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return errors.New("url must be of the form http://host/path or https://host/path")
	}
	if !slices.Contains(methods, t.method()) {
		return fmt.Errorf("method %q is not one of %s", t.Method, strings.Join(methods, ", "))
	}
	return nil
}

func (t Task) method() string { return strings.ToUpper(cmp.Or(t.Method, http.MethodPost)) }

// label names the task without its arguments, query or credentials.
func (t Task) label() string {
	switch {
	case t.Name != "":
		return t.Name
	case t.URL != "":
		return t.method() + " " + providers.RedactURL(t.URL)
	default:
		return t.Command[0]
	}
}

func (t Task) run(ctx context.Context, env []string) error {
	if t.URL != "" {
		return providers.Probe(ctx, t.method(), t.URL)
	}
	return providers.RunCommand(ctx, t.Command, env)
}
