package servers

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// answers returns a Node.Ready that wants 200 and a body that contains text.
func (s *Server) answers(address, path, text string) func(context.Context) error {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: s.Certs.Client(), DisableKeepAlives: true}}
	return func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.Certs.scheme()+"://"+address+path, nil)
		if err != nil {
			return err
		}
		if s.Token != "" {
			req.Header.Set("Authorization", "Bearer "+s.Token)
		}
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		if err == nil && (resp.StatusCode != http.StatusOK || !strings.Contains(string(body), text)) {
			err = fmt.Errorf("%s: %s: %.200s", path, resp.Status, body)
		}
		return err
	}
}
