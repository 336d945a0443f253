package agent

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/agent/config"
	"github.com/bowout/bowout/agent/journal"
	"github.com/bowout/bowout/providers"
	"github.com/bowout/bowout/registry"
)

// matcher reports whether a target means a provider.
type matcher func(journal.Provider) bool

func parseTarget(target string, by api.Caller) (matcher, error) {
	if text, ok := strings.CutPrefix(target, api.TargetPID); ok {
		pid, err := strconv.Atoi(text)
		if err != nil || pid <= 0 {
			return nil, api.Errorf(api.BadUsage, "%q is not a process id", text)
		}
		return func(p journal.Provider) bool {
			return slices.ContainsFunc(p.Processes, func(holder providers.Process) bool { return holder.PID == pid })
		}, nil
	}
	if unit, ok := strings.CutPrefix(target, api.TargetUnit); ok && unit != "" {
		return func(p journal.Provider) bool { return p.Unit == unit || p.Unit == unit+".service" }, nil
	}
	switch {
	case target == api.TargetAll:
		return func(journal.Provider) bool { return true }, nil
	case target == api.TargetSelf:
		caller, ok := callerProcess(by)
		if !ok {
			return nil, api.Errorf(api.BadUsage, "the agent cannot see the calling process: name the provider")
		}
		return func(p journal.Provider) bool { return belongs(caller, p.Processes) }, nil
	case target == "" || strings.HasPrefix(target, "@"):
		return nil, api.Errorf(api.BadUsage, "%q is not a target: give a name, :PORT, HOST:PORT, --pid, --unit or --all", target)
	case strings.HasPrefix(target, ":"):
		port, err := strconv.ParseUint(target[1:], 10, 16)
		if err != nil || port == 0 {
			return nil, api.Errorf(api.BadUsage, "%q is not a port", target[1:])
		}
		return func(p journal.Provider) bool { return hasPort(p, int(port)) }, nil
	}
	// A Dubbo service key has a colon too, so an address may also be a name.
	address := registry.CanonicalAddress(target)
	return func(p journal.Provider) bool {
		return p.Name == target || hasService(p, target) || slices.Contains(p.Addresses, address)
	}, nil
}

func listensOn(p journal.Provider, listening []netip.AddrPort) bool {
	return slices.ContainsFunc(listening, func(l netip.AddrPort) bool { return hasPort(p, int(l.Port())) })
}

// same reports whether two descriptions are of one provider.
func same(a, b journal.Provider) bool {
	return overlap(a.Addresses, b.Addresses) || overlap(a.Processes, b.Processes) || a.Unlisted && b.Unlisted && a.Name == b.Name
}

// selection is what a target means at one moment.
type selection struct {
	// outages are the providers that are offline already, and fresh the others.
	outages []*outage
	fresh   []local
	// host is every provider that the survey found, which began at the given time.
	host []local
	at   time.Time
}

func (s selection) empty() bool { return len(s.outages)+len(s.fresh) == 0 }

// pick looks a target up. With a registry's error, it returns what it could find.
func (a *Agent) pick(ctx context.Context, match matcher) (selection, error) {
	at := time.Now()
	host, err := a.survey(ctx, at)
	s := a.choose(host, match)
	s.at = at
	return s, err
}

func (a *Agent) choose(host []local, match matcher) selection {
	s := selection{host: host}
	s.fresh = filter(host, func(l local) bool { return a.means(match, l.Provider) })
	matched := slices.Clone(s.fresh)
	for _, o := range a.allOutages() {
		who := o.snapshot().who
		if a.means(match, who) || slices.ContainsFunc(matched, func(l local) bool { return same(l.Provider, who) }) {
			s.outages = append(s.outages, o)
			s.fresh = slices.DeleteFunc(s.fresh, func(l local) bool { return same(l.Provider, who) })
		}
	}
	return s
}

// means also tries each name that the config gives to one of the provider's ports.
func (a *Agent) means(match matcher, p journal.Provider) bool {
	return match(p) || slices.ContainsFunc(a.cfg.Load().Providers, func(d config.Provider) bool {
		return d.Port != 0 && d.Name != p.Name && hasPort(p, d.Port) && match(journal.Provider{Name: d.Name})
	})
}

func (a *Agent) notFound(target string) error {
	hint := "see `bowout status`, and check roots and addresses in the agent's config"
	if host, _, err := net.SplitHostPort(target); err == nil && host != "" {
		hint = "spell the address as `bowout status` does, and check addresses in the agent's config"
	}
	shown := strings.NewReplacer(api.TargetPID, "pid ", api.TargetUnit, "unit ", api.TargetAll, "--all").Replace(target)
	return api.Errorf(api.NotFound, "no provider on this host matches %q: %s", shown, hint)
}

// permitted lets an operator change anything, and a user their own processes.
func permitted(by api.Caller, s selection) error {
	var all []journal.Provider
	for _, l := range s.fresh {
		all = append(all, l.Provider)
	}
	for _, o := range s.outages {
		all = append(all, o.snapshot().who)
	}
	for _, p := range all {
		if !by.Operator && (!by.Local || p.UID == nil || *p.UID != by.UID) {
			return api.Errorf(api.Refused, "permission denied: %s is not a process of %s: run as root, or join the group in the agent's config", p.Name, by.Name)
		}
	}
	return nil
}

// whole fails if killing l's process could take with it an entry that the
// selection does not cover, or that cannot be marked.
func (a *Agent) whole(l local, s selection) error {
	if err := understood(l.Entries); err != nil {
		return err
	}
	untraced := func(l local) bool { return len(l.Processes) == 0 && l.UID != nil && !l.Unlisted }
	if !untraced(l) || slices.ContainsFunc(a.declarations(l.Provider), func(d config.Provider) bool { return d.Port != 0 }) {
		return nil
	}
	for _, other := range s.host {
		chosen := slices.ContainsFunc(s.fresh, func(f local) bool { return same(f.Provider, other.Provider) })
		if untraced(other) && *other.UID == *l.UID && !chosen {
			return api.Errorf(api.Refused, "cannot tell whether %s and %s are one process: give the agent CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH, or declare port %d under providers",
				l.Addresses[0], other.Addresses[0], portOf(l.Addresses[0]))
		}
	}
	return nil
}

func understood(entries []journal.Entry) error {
	for _, e := range entries {
		if e.State == registry.Unknown {
			return api.Errorf(api.RegistryDown, "%q in registry %q points at %s in a layout that bowout cannot mark: remove it or, if it is no entry, leave it out of roots",
				e.Key, e.Registry, strings.Join(e.Addresses, ", "))
		}
	}
	return nil
}
