package httpapi

import (
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/bowout/bowout/agent/api"
)

// route is one operation of the API.
type route struct {
	method, path string
	need         right
	// lasts marks a request that may stay open, and so counts as a stream.
	lasts bool
	// handle either answers, or returns an error before it has written anything.
	handle func(*call) error
}

// call is a request that has been admitted.
type call struct {
	w    http.ResponseWriter
	r    *http.Request
	by   api.Caller
	body []byte
}

func (s *Server) mux(routes []route) http.Handler {
	byPath := map[string][]route{}
	for _, rt := range routes {
		byPath[rt.path] = append(byPath[rt.path], rt)
	}
	mux := http.NewServeMux()
	for path, routes := range byPath {
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, pick(routes, r.Method)) })
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		s.serve(w, r, route{need: public, handle: func(*call) error {
			return refuse(http.StatusNotFound, api.BadUsage, "no such URL: see /v1/openapi.yaml, and write a target's / as %%2F")
		}})
	})
	return mux
}

// pick returns the route for a method, or one that refuses it.
func pick(routes []route, method string) route {
	var allowed []string
	for _, rt := range routes {
		methods := []string{rt.method}
		if rt.need == probe { // the defaults of curl -I and of HAProxy's httpchk
			methods = append(methods, http.MethodHead, http.MethodOptions)
		}
		if slices.Contains(methods, method) {
			return rt
		}
		allowed = append(allowed, methods...)
	}
	return route{need: public, handle: func(c *call) error {
		c.w.Header().Set("Allow", strings.Join(allowed, ", "))
		return refuse(http.StatusMethodNotAllowed, api.BadUsage, "wrong method: use %s", allowed[0])
	}}
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request, rt route) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if err := s.admit(w, r, rt); err != nil {
		writeError(w, err)
	}
}

func (s *Server) admit(w http.ResponseWriter, r *http.Request, rt route) error {
	access, p := s.access.Load(), r.Context().Value(peerKey{}).(peer)
	by, err := access.identify(p, r, rt.need)
	if err != nil {
		return err
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, maxBody+1))
	switch {
	case err != nil:
		return api.Errorf(api.BadUsage, "cannot read the body: %v", err)
	case len(body) > maxBody:
		return refuse(http.StatusRequestEntityTooLarge, api.BadUsage, "the body is too large: send at most %d bytes", maxBody)
	}
	if rt.lasts {
		shares := access.streamShares(p, by.Name)
		release, ok := s.streams.take(shares...)
		if !ok {
			return refuse(http.StatusTooManyRequests, api.Refused, "%s has %d streams open, which is the limit: close some", by.Name, shares[0].limit)
		}
		defer release()
	}
	return rt.handle(&call{w: w, r: r, by: by, body: body})
}

// parse reads the query of a request that takes no body. A body is refused because
// it would be flags in the wrong place, such as {"dry_run": true}.
func (c *call) parse(params api.Params) error {
	if body := strings.TrimSpace(string(c.body)); body != "" && body != "{}" {
		return api.Errorf(api.BadUsage, "this request takes no body: give flags as query parameters")
	}
	if len(c.target()) > api.MaxText {
		return api.Errorf(api.BadUsage, "the target is too long: send at most %d bytes", api.MaxText)
	}
	return params.Decode(c.r.URL.RawQuery)
}

func (c *call) target() string {
	if target := c.r.PathValue("target"); target != "" {
		return target
	}
	return api.TargetAll
}
