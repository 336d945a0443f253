package providers

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
)

// cgroup returns the path of p in the hierarchy that systemd manages, or "".
func (p Process) cgroup() string {
	groups, err := readOwn(p, procfs.Proc.Cgroups)
	if err != nil {
		return ""
	}
	var unified string
	for _, group := range groups {
		if slices.Contains(group.Controllers, "name=systemd") {
			return group.Path
		}
		if group.HierarchyID == 0 {
			unified = group.Path
		}
	}
	return unified
}

// Unit returns the system service that p runs in, or "". The services of a user's
// own manager do not count, since anyone can give one any name.
func (p Process) Unit() string { return unitOf(p.cgroup()) }

func unitOf(cgroup string) string {
	for name := range strings.SplitSeq(strings.TrimPrefix(cgroup, "/"), "/") {
		if strings.HasSuffix(name, ".slice") {
			continue
		}
		if strings.HasSuffix(name, ".service") && !strings.HasPrefix(name, "user@") {
			// systemd escapes with "_" a name that could clash with the kernel's files.
			return strings.TrimPrefix(name, "_")
		}
		break
	}
	return ""
}

// UnitProcesses returns the processes of a systemd service, whose ".service" may
// be left out. It is an error if there are none.
func UnitProcesses(unit string) ([]Process, error) {
	unit = strings.TrimSuffix(unit, ".service") + ".service"
	var found []Process
	for _, pid := range allPIDs() {
		if p, err := ProcessOf(pid); err == nil && p.Unit() == unit && p.Alive() {
			found = append(found, p)
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("no process runs in unit %q", unit)
	}
	return found, nil
}

var containerCgroup = regexp.MustCompile(`/(docker|libpod)[-/]([0-9a-f]{64})(?:\.scope)?(?:/container|/init\.scope)?$`)

// containerOf returns the program that manages the container in a cgroup, and the
// container's ID. Both are empty for anything but Docker and Podman.
func containerOf(cgroup string) (engine, id string) {
	switch match := containerCgroup.FindStringSubmatch(cgroup); {
	case match == nil:
		return "", ""
	case match[1] == "libpod":
		return "podman", match[2]
	default:
		return "docker", match[2]
	}
}
