package agent

import (
	"cmp"
	"context"
	"net"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bowout/bowout/agent/config"
	"github.com/bowout/bowout/agent/journal"
	"github.com/bowout/bowout/providers"
	"github.com/bowout/bowout/registry"
)

// local is a provider as a survey found it.
type local struct {
	journal.Provider
	endpoints []providers.Endpoint
}

// dead reports that every address refuses connections, and no process lives on.
// A provider without addresses is dead only if it is known to have had a process.
func (l local) dead() bool {
	return len(l.Processes) == 0 && len(l.endpoints) > 0 &&
		!slices.ContainsFunc(l.endpoints, func(e providers.Endpoint) bool { return !e.Refused || e.Busy })
}

func (l local) refuses() bool {
	return !slices.ContainsFunc(l.endpoints, func(e providers.Endpoint) bool { return !e.Refused })
}

func (l local) accepts() bool {
	return slices.ContainsFunc(l.endpoints, func(e providers.Endpoint) bool { return e.Accepts })
}

// socketActivated reports that a service manager could have handed over the listener.
func (l local) socketActivated() bool {
	parent, err := l.Processes[0].Parent()
	return err == nil && parent.Name() == "systemd" && l.Unit != ""
}

// setEndpoints takes the provider's processes from what stands behind its addresses.
func (l *local) setEndpoints(endpoints []providers.Endpoint) {
	l.endpoints, l.Listeners = endpoints, nil
	var holders []providers.Process
	var uids []uint32
	for _, e := range endpoints {
		holders = add(holders, e.Holders...)
		if e.Visible {
			l.Listeners, uids = add(l.Listeners, e.Listener), add(uids, e.UID)
		}
	}
	if l.setProcesses(holders); len(holders) == 0 && len(uids) == 1 {
		l.UID = &uids[0]
	}
}

func (l *local) setProcesses(processes []providers.Process) {
	l.Processes, l.UID, l.Unit = processes, nil, ""
	var uids []uint32
	for _, p := range processes {
		if uid, err := p.UID(); err == nil {
			uids = add(uids, uid)
		}
	}
	if len(uids) == 1 {
		l.UID, l.Unit = &uids[0], processes[0].Unit()
	} else if len(processes) > 0 {
		l.Unit = processes[0].Unit()
	}
}

// survey finds this host's providers, with entries as of no earlier than since.
// With an error, it still returns what the registries that answered know of.
func (a *Agent) survey(ctx context.Context, since time.Time) ([]local, error) {
	entries, err := a.find(ctx, since)
	var addresses []string
	for _, e := range entries {
		addresses = append(addresses, canonical(e)...)
	}
	slices.Sort(addresses)
	found := group(entries, providers.Inspect(ctx, slices.Compact(addresses)))
	for i := range found {
		found[i].Name = a.nameOf(found[i].Provider)
	}
	if err == nil {
		found = append(found, a.unlisted(ctx, found)...)
	}
	if family := a.family.Load(); family != nil {
		found = filter(found, func(l local) bool { return a.inFamily(l, *family) })
	}
	slices.SortStableFunc(found, func(a, b local) int { return cmp.Compare(a.Name, b.Name) })
	return found, err
}

// inFamily also takes a provider that cannot be traced, as behind a published
// port, if the family listens on that port or the config names it.
func (a *Agent) inFamily(l local, root providers.Process) bool {
	if len(l.Processes) > 0 {
		return l.Processes[0].Within(root)
	}
	listening, _ := providers.Listening(root) // A root that has gone listens nowhere.
	return !l.dead() && len(l.Listeners) == 0 && (len(a.declarations(l.Provider)) > 0 || listensOn(l.Provider, listening))
}

func canonical(e journal.Entry) (addresses []string) {
	for _, address := range e.Addresses {
		addresses = add(addresses, registry.CanonicalAddress(address))
	}
	return addresses
}

// group joins the addresses that share an entry, a listener or a process.
func group(entries []journal.Entry, endpoints []providers.Endpoint) []local {
	leader := map[string]string{}
	var root func(string) string
	root = func(address string) string {
		if next, ok := leader[address]; ok {
			leader[address] = root(next)
			return leader[address]
		}
		return address
	}
	join := func(a, b string) {
		if a, b = root(a), root(b); a != b {
			leader[b] = a
		}
	}
	byListener, byProcess := map[uint64]string{}, map[providers.Process]string{}
	for _, e := range endpoints {
		if e.Visible {
			byListener[e.Listener] = cmp.Or(byListener[e.Listener], e.Address)
			join(byListener[e.Listener], e.Address)
		}
		for _, p := range e.Holders {
			byProcess[p] = cmp.Or(byProcess[p], e.Address)
			join(byProcess[p], e.Address)
		}
	}
	for _, e := range entries {
		addresses := canonical(e)
		for _, address := range addresses {
			join(addresses[0], address)
		}
	}

	var found []local
	index := map[string]int{}
	for _, e := range endpoints {
		if _, ok := index[root(e.Address)]; !ok {
			index[root(e.Address)], found = len(found), append(found, local{})
		}
		l := &found[index[root(e.Address)]]
		l.Addresses, l.endpoints = append(l.Addresses, e.Address), append(l.endpoints, e)
	}
	for _, e := range entries {
		if addresses := canonical(e); len(addresses) > 0 {
			l := &found[index[root(addresses[0])]]
			l.Entries, l.Services = append(l.Entries, e), add(l.Services, e.Service)
		}
	}
	for i := range found {
		found[i].setEndpoints(found[i].endpoints)
	}
	return found
}

// nameOf prefers the config's name, and then a service to a Dubbo interface.
func (a *Agent) nameOf(p journal.Provider) string {
	for _, d := range a.declarations(p) {
		if d.Name != "" {
			return d.Name
		}
	}
	rank := func(e journal.Entry) int {
		switch {
		case e.State == registry.Unknown:
			return 2
		case strings.HasSuffix(e.Layout, "/dubbo-interface"):
			return 1
		}
		return 0
	}
	best := slices.MinFunc(p.Entries, func(a, b journal.Entry) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Service, b.Service))
	})
	if best.Service == "" {
		return p.Addresses[0]
	}
	return path.Base(best.Service)
}

// unlisted returns the providers that run jobs and have no entry.
func (a *Agent) unlisted(ctx context.Context, listed []local) (found []local) {
	var names []string
	for _, d := range a.cfg.Load().Providers {
		if d.Jobs != nil {
			names = add(names, d.Name)
		}
	}
	for _, w := range a.reports.livingWorkers() {
		names = add(names, w.Name)
	}
	for _, name := range names {
		l := a.locate(ctx, journal.Provider{Name: name, Unlisted: true})
		rest := l.Processes
		for _, other := range listed {
			rest = filter(rest, func(p providers.Process) bool { return !belongs(p, other.Processes) })
		}
		covered := len(l.Processes) > 0 || slices.ContainsFunc(listed, func(other local) bool {
			return slices.ContainsFunc(a.declarations(other.Provider), func(d config.Provider) bool { return d.Name == name })
		})
		if len(rest) > 0 || !covered {
			l.setProcesses(rest)
			found = append(found, l)
		}
	}
	return found
}

// locate looks again at who stands behind a provider's addresses or, if it is
// unlisted, behind its name.
func (a *Agent) locate(ctx context.Context, p journal.Provider) local {
	l := local{Provider: p}
	if !p.Unlisted {
		l.setEndpoints(a.sights.inspect(ctx, p.Addresses, time.Now()))
		return l
	}
	// What cannot be found leaves the processes unknown, which proves nothing.
	var processes []providers.Process
	for _, d := range a.declarations(p) {
		if d.Port != 0 {
			l.Addresses = []string{net.JoinHostPort("127.0.0.1", strconv.Itoa(d.Port))}
			if declared := a.cfg.Load().Addresses; len(declared) > 0 && providers.Refuses(ctx, l.Addresses[0]) {
				l.Addresses = []string{registry.CanonicalAddress(net.JoinHostPort(declared[0], strconv.Itoa(d.Port)))}
			}
			processes = add(processes, providers.Inspect(ctx, l.Addresses)[0].Holders...)
		}
		if d.Unit != "" {
			inUnit, _ := providers.UnitProcesses(d.Unit)
			processes = add(processes, inUnit...)
		}
		if d.PIDFile != "" {
			if named, err := providers.PIDFileProcess(d.PIDFile); err == nil {
				processes = add(processes, named)
			}
		}
	}
	if len(processes) == 0 {
		for _, w := range a.reports.livingWorkers() {
			if w.Name == p.Name {
				processes = add(processes, w.Process)
			}
		}
	}
	if family := a.family.Load(); len(processes) == 0 && family != nil && family.Alive() {
		processes = []providers.Process{*family}
	}
	l.setProcesses(processes)
	return l
}
