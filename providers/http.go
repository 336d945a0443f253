package providers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"
)

// httpTimeout bounds a call whose context has no deadline.
const httpTimeout = 30 * time.Second

var httpClient = &http.Client{
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	Transport: &http.Transport{
		DisableKeepAlives:      true,
		MaxResponseHeaderBytes: 64 << 10,
		TLSHandshakeTimeout:    httpTimeout,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, httpTimeout)
			defer cancel()
			conn, err := probes.dial(ctx, address, nil)
			if err != nil {
				return nil, err
			}
			return conn, nil
		},
	},
}

// Probe makes one call, and fails unless the answer is 2xx. It follows no redirect
// and uses no proxy. Errors leave out the URL's credentials and query.
func Probe(ctx context.Context, method, url string) error {
	return call(ctx, method, url, "*/*", func(body io.Reader) error {
		// Hanging up on the answer would put an error in the provider's log.
		_, _ = io.CopyN(io.Discard, body, 64<<10)
		return nil
	})
}

// RedactURL returns a URL without its credentials, query and fragment.
func RedactURL(raw string) string {
	u, err := url.Parse(raw)
	if err != nil || u.Host == "" {
		return "(invalid URL)"
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

func call(ctx context.Context, method, target, accept string, read func(io.Reader) error) (err error) {
	defer func() {
		if wrapped, ok := errors.AsType[*url.Error](err); ok {
			err = wrapped.Err // the wrapper quotes the whole URL
		}
		if err != nil {
			err = fmt.Errorf("%s %s: %w", method, RedactURL(target), err)
		}
	}()
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, httpTimeout)
		defer cancel()
	}
	req, err := http.NewRequestWithContext(ctx, method, target, nil)
	if err != nil {
		return errors.New("not a valid method and URL") // the cause may quote a password
	}
	req.Header.Set("Accept", accept)
	req.Header.Set("User-Agent", "bowout")
	resp, err := httpClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("status %d", resp.StatusCode)
	}
	return read(resp.Body)
}
