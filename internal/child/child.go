// Package child runs the processes of the demo and the tests, and keeps the end
// of what they print.
package child

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	keptLines = 200
	maxLine   = 16 << 20
)

// Process is a running or finished child.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}

	mu    sync.Mutex
	lines []string
}

// Start runs cmd in a process group of its own. The child is killed if this
// process dies. Take, if not nil, sees each line of output and returns true for
// those that should stay out of the log. A cmd.Stdout that is set is left alone.
func Start(cmd *exec.Cmd, take func(line string) bool) (*Process, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer w.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = w
	}
	cmd.Stderr = w
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	cmd.WaitDelay = time.Second
	if err := cmd.Start(); err != nil {
		r.Close()
		return nil, err
	}

	p := &Process{cmd: cmd, done: make(chan struct{})}
	read := make(chan struct{})
	go func() {
		defer close(read)
		defer r.Close()
		lines := bufio.NewScanner(r)
		lines.Buffer(nil, maxLine)
		for lines.Scan() {
			if take == nil || !take(lines.Text()) {
				p.keep(lines.Text())
			}
		}
	}()
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // Wait reports the exit code.
		select {
		case <-read:
		case <-time.After(cmd.WaitDelay): // A grandchild holds the pipe.
		}
	}()
	return p, nil
}

func (p *Process) keep(line string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lines = append(p.lines[max(0, len(p.lines)+1-keptLines):], line)
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log returns the last lines of output.
func (p *Process) Log() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.Join(p.lines, "\n")
}

// Done is closed when the process has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exited reports whether Done is closed.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait waits for the exit code, which is -1 after death by a signal.
func (p *Process) Wait() int {
	<-p.done
	return p.cmd.ProcessState.ExitCode()
}

// Signal signals the process alone, and does nothing once it has exited.
func (p *Process) Signal(sig syscall.Signal) { _ = p.cmd.Process.Signal(sig) }

// Kill sends SIGKILL to the process and its group, and waits for its exit.
func (p *Process) Kill() {
	if !p.Exited() {
		_ = syscall.Kill(-p.PID(), syscall.SIGKILL) // It fails only if all are gone.
	}
	<-p.done
}
