package sink

import (
	"context"
	"maps"
	"slices"

	"github.com/prometheus/procfs"
)

// member is one server of a proxy, as far as notices care.
type member struct {
	// group is the backend or upstream, and address is host:port or empty.
	group, address string
	// usable means that it would take calls if we did not block it.
	usable bool
	// blocked means that we block it now.
	blocked bool
}

// plan says what a proxy must do for the notices.
type plan struct {
	// block has, for each member, whether it is to be out of use.
	block []bool
	// ready has the notices not yet acknowledged whose members are all to be blocked.
	ready map[*notice][]int
}

// plan blocks each member under notice, except that a group keeps its usable ones
// until it has one under no notice. A block, once made, stays.
func (v *view) plan(ctx context.Context, r *resolver, members []member) plan {
	p := plan{block: make([]bool, len(members)), ready: map[*notice][]int{}}
	noticed := make([]bool, len(members))
	for _, n := range v.notices {
		var matches []int
		certain := true
		for i, m := range members {
			same, err := r.same(ctx, m.address, n.Address)
			if err != nil {
				v.warn("not acknowledging: cannot tell whether a server is the one under notice", err.Error())
				certain = false
			}
			if same || err != nil && m.blocked {
				matches, noticed[i] = append(matches, i), true
				p.block[i] = p.block[i] || n.promised
			}
		}
		if certain && !n.acked {
			p.ready[n] = matches
		}
	}

	spare := map[string]bool{}
	for i, m := range members {
		spare[m.group] = spare[m.group] || m.usable && !noticed[i]
	}
	for i, m := range members {
		p.block[i] = p.block[i] || noticed[i] && (spare[m.group] || m.blocked || !m.usable)
		if noticed[i] && !p.block[i] {
			v.warn("not acknowledging: it is the last usable server", m.address+" in "+m.group)
		}
	}
	maps.DeleteFunc(p.ready, func(_ *notice, matches []int) bool {
		return slices.ContainsFunc(matches, func(i int) bool { return !p.block[i] })
	})
	return p
}

// ackProxy acknowledges a notice that matched so many of a proxy's servers. With none
// it answers for no connection, so one made under another address still holds the drain.
func (v *view) ackProxy(n *notice, matches int, pids []int) {
	if matches == 0 {
		v.log.Info("the proxy has no server at this address", "address", n.Address)
		pids = nil
	}
	v.ack(n, pids...)
}

// process is a living process.
type process struct {
	procfs.ProcStat
	args []string
}

// namesakes returns a process, and the others that run a program of the same name.
func namesakes(pid int) (self process, others []process, err error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return self, nil, err
	}
	if self.ProcStat, err = proc.Stat(); err != nil {
		return self, nil, err
	}
	if self.args, err = proc.CmdLine(); err != nil {
		return self, nil, err
	}
	all, err := procfs.AllProcs()
	for _, proc := range all {
		// A process that cannot be read has just exited.
		if stat, err := proc.Stat(); err == nil && stat.Comm == self.Comm && stat.State != "Z" && stat.PID != pid {
			args, _ := proc.CmdLine()
			others = append(others, process{stat, args})
		}
	}
	return self, others, err
}
