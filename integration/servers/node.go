package servers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"
)

// startLimit is generous because a JVM on a busy machine starts slowly.
const startLimit = 6 * time.Minute

// errBadStart, from Node.Ready, asks for a new process.
var errBadStart = errors.New("the server broke as it started")

// Node is one server process.
type Node struct {
	// Address is the host:port that clients dial.
	Address string
	// Command runs the server in the foreground, with Env added to the environment.
	Command, Env []string
	// Ready returns nil once the node serves requests.
	Ready func(ctx context.Context) error
	// Log is the file that holds the process's output.
	Log string

	dir    string
	mu     sync.Mutex
	cmd    *exec.Cmd
	exited chan struct{}
}

// Launch starts the process unless it is running, and does not wait for it.
func (n *Node) Launch() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.cmd != nil {
		return nil
	}
	log, err := os.OpenFile(n.Log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(n.Command[0], n.Command[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = n.dir, append(os.Environ(), n.Env...), log, log
	if err := Spawn(cmd); err != nil {
		return err
	}
	exited := make(chan struct{})
	n.cmd, n.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // A server only ever ends by being killed, or with its reason in the log.
		close(exited)
	}()
	return nil
}

// Wait returns once a launched node is ready.
func (n *Node) Wait() error {
	n.mu.Lock()
	exited := n.exited
	n.mu.Unlock()
	limit := time.After(startLimit)
	for {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		err := n.Ready(ctx)
		cancel()
		if err == nil {
			return nil
		}
		if errors.Is(err, errBadStart) {
			n.Stop()
			if err := n.Launch(); err != nil {
				return err
			}
			n.mu.Lock()
			exited = n.exited
			n.mu.Unlock()
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-exited:
			return fmt.Errorf("%s exited:\n%s", n.Command[0], Tail(n.Log))
		case <-limit:
			return fmt.Errorf("%s is not ready: %w\n%s", n.Command[0], err, Tail(n.Log))
		}
	}
}

// Stop kills the process and waits for its end.
func (n *Node) Stop() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.cmd != nil {
		_ = n.cmd.Process.Kill() // It may have exited already.
		<-n.exited
		n.cmd = nil
	}
}

// Pause freezes the process.
func (n *Node) Pause() { n.signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (n *Node) Resume() { n.signal(syscall.SIGCONT) }

func (n *Node) signal(sig syscall.Signal) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.cmd != nil {
		_ = n.cmd.Process.Signal(sig) // It may have exited already.
	}
}

// Tail returns the end of a log file.
func Tail(path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	return string(text[max(0, len(text)-6000):])
}

// Spawn starts cmd so that the kernel kills it when the test binary ends.
func Spawn(cmd *exec.Cmd) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	done := make(chan error)
	spawner() <- func() { done <- cmd.Start() }
	return <-done
}

// spawner runs functions on a thread that never ends, because the parent-death
// signal follows the thread that forked and not the process.
var spawner = sync.OnceValue(func() chan<- func() {
	work := make(chan func())
	go func() {
		runtime.LockOSThread()
		for f := range work {
			f()
		}
	}()
	return work
})
