package httpapi

import (
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/agent/config"
)

// right is what a route asks of a caller on TCP. On the Unix socket everyone has
// them all, and the agent decides whose providers a caller may change.
type right string

const (
	probe     right = "probe"  // yes or no, for load balancers, whatever Host they send
	public    right = "public" // the status page's files, which hold no data
	read      right = "read"
	subscribe right = "subscribe"
	operate   right = "operate" // includes read and subscribe
	local     right = "local"   // no token gives it
)

// Access says who may do what. It does not change once made.
type Access struct {
	operatorGIDs []uint32
	tokens       map[right][sha256.Size]byte
	hosts        []string
	tls          *tls.Config
}

// NewAccess reads the group, tokens, host names and certificates that cfg names.
func NewAccess(cfg *config.Config) (*Access, error) {
	a := &Access{tokens: map[right][sha256.Size]byte{}}
	if cfg.Group != "" {
		gid, err := lookupGroup(cfg.Group)
		if err != nil {
			return nil, api.Errorf(api.BadUsage, "group: %v: create it, or give its number", err)
		}
		a.operatorGIDs = []uint32{gid}
	}
	if cfg.Listen == "" {
		return a, nil
	}
	for r, token := range map[right]config.Secret{read: cfg.Tokens.Read, subscribe: cfg.Tokens.Subscribe, operate: cfg.Tokens.Operate} {
		if token != "" {
			a.tokens[r] = sha256.Sum256([]byte(token))
		}
	}
	self, _ := os.Hostname()
	for _, host := range append([]string{"localhost", self, cfg.Listen}, cfg.ListenHosts...) {
		a.hosts = append(a.hosts, hostname(host))
	}
	var err error
	if a.tls, err = cfg.TLS.Server(); err != nil {
		return nil, api.Errorf(api.BadUsage, "tls.%v", err)
	}
	return a, nil
}

// TLS reports whether the TCP listener speaks TLS.
func (a *Access) TLS() bool { return a.tls != nil }

func lookupGroup(name string) (uint32, error) {
	if gid, err := strconv.ParseUint(name, 10, 32); err == nil {
		return uint32(gid), nil
	}
	group, err := user.LookupGroup(name)
	if err != nil {
		return 0, err
	}
	gid, err := strconv.ParseUint(group.Gid, 10, 32)
	return uint32(gid), err
}

func (a *Access) isOperator(p peer) bool {
	return p.cred.Uid == 0 || int(p.cred.Uid) == os.Geteuid() ||
		slices.ContainsFunc(p.groups, func(gid uint32) bool { return slices.Contains(a.operatorGIDs, gid) })
}

// identify returns who is calling, or refuses them.
func (a *Access) identify(p peer, r *http.Request, need right) (api.Caller, error) {
	if p.cred != nil {
		return api.Caller{Name: p.name, Operator: a.isOperator(p), Local: true, UID: p.cred.Uid, PID: int(p.cred.Pid)}, nil
	}
	by := api.Caller{Remote: p.remote}
	if need == probe {
		return by, nil
	}
	if err := a.checkBrowser(r); err != nil || need == public {
		return by, err
	}
	held := a.rightsOf(r.Header.Get("Authorization"))
	switch {
	case len(held) == 0:
		return by, refuse(http.StatusUnauthorized, api.Refused, "missing or wrong token: send `Authorization: Bearer TOKEN` with one from `tokens`")
	case need == local:
		return by, refuse(http.StatusForbidden, api.Refused, "this is served on the Unix socket only: call it there")
	case slices.Contains(held, operate):
		by.Name, by.Operator = "operate token", true
	case slices.Contains(held, need):
		by.Name = string(need) + " token"
	default:
		return by, refuse(http.StatusForbidden, api.Refused, "this token may not %s: use the one in tokens.%[1]s", need)
	}
	return by, nil
}

// rightsOf compares digests, so that the time taken tells nothing of a token, not
// even its length.
func (a *Access) rightsOf(authorization string) (held []right) {
	scheme, token, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return nil
	}
	got := sha256.Sum256([]byte(strings.TrimSpace(token)))
	for r, want := range a.tokens {
		if subtle.ConstantTimeCompare(got[:], want[:]) == 1 {
			held = append(held, r)
		}
	}
	return held
}

// checkBrowser refuses what another site's page could make a browser send. An IP
// address is always a good Host: rebinding needs a name, and NAT hides which
// addresses lead here.
func (a *Access) checkBrowser(r *http.Request) error {
	host := hostname(r.Host)
	if _, err := netip.ParseAddr(host); err != nil && (host == "" || !slices.Contains(a.hosts, host)) {
		return refuse(http.StatusForbidden, api.Refused, "Host %.64q is not a name of this agent: add it to listen_hosts", host)
	}
	for _, origin := range r.Header.Values("Origin") {
		if u, err := url.Parse(origin); err != nil || !strings.EqualFold(u.Host, r.Host) {
			return refuse(http.StatusForbidden, api.Refused, "Origin %.64q is another site: use the agent's own page", origin)
		}
	}
	return nil
}

func hostname(hostport string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostport}).Hostname()), ".")
}
