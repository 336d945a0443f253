package servers

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"syscall"
	"testing"
)

// Ports come from below the kernel's ephemeral range, so that no outgoing
// connection takes one while its server is down.
const firstPort, lastPort = 11000, 30000

// held keeps what must stay open until the test binary ends.
var held struct {
	sync.Mutex
	claims []net.Listener
}

// Port returns a port that no other test, in this binary or another, will get.
// With offsets, the ports at those distances from it are taken as well.
func Port(t testing.TB, offsets ...int) int {
	t.Helper()
	for range 1000 {
		port := firstPort + rand.IntN(lastPort-firstPort)
		free := claim(port)
		for _, offset := range offsets {
			free = free && claim(port+offset)
		}
		if free {
			return port
		}
	}
	t.Fatal("no free port")
	return 0
}

// Address returns 127.0.0.1 with a new Port.
func Address(t testing.TB) string {
	t.Helper()
	return fmt.Sprintf("127.0.0.1:%d", Port(t))
}

// claim takes an abstract socket named after the port: a machine-wide lock that
// needs no file and ends with the process.
func claim(port int) bool {
	lock, err := net.Listen("unix", fmt.Sprintf("@bowout-test-port-%d", port))
	if err != nil {
		return false
	}
	held.Lock()
	held.claims = append(held.claims, lock)
	held.Unlock()
	// A child that was forked meanwhile would hold the probe open until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	probe, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
	return err == nil && probe.Close() == nil
}
