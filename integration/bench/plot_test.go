package bench

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/matrix"
	"github.com/bowout/bowout/integration/servers"
)

// The plot's time axis, around the start of the stop, and its geometry in pixels.
const (
	before, after = time.Second, 4 * time.Second
	bin           = 50 * time.Millisecond
	bins          = int((before + after) / bin)

	left, top, binWidth   = 230, 56, 6
	rowHeight, callHeight = 62, 6
	answeredColour        = "#2f6fb2"
	lostColour            = "#d1432b"
)

// trace is the traffic of one provider around its stop.
type trace struct {
	name           string
	answered, lost [bins]int
	totalLost      int
	took           time.Duration
}

// BenchmarkPlot stops a provider in each way, and draws docs/img/stop.svg.
func BenchmarkPlot(b *testing.B) {
	poller := harness.Poller(period)
	script := func(sleep time.Duration) matrix.Stop {
		w := onEtcd(b)
		return matrix.Deregister(w.Open(w.Registries[0]), sleep)
	}
	traces := []trace{
		record(b, "Deregister, kill", harness.Short, poller, script(0)),
		record(b, "Deregister, sleep 3 s, kill", harness.Short, poller, script(cache+maxRequest)),
		record(b, "bowout, stock consumer", harness.Short, poller, matrix.Bowout),
		record(b, "bowout, subscriber", harness.Acknowledging, harness.Subscriber(period), matrix.Bowout),
	}
	require.Zero(b, traces[2].totalLost+traces[3].totalLost)
	file := filepath.Join(servers.Root(b), "docs", "img", "stop.svg")
	require.NoError(b, os.MkdirAll(filepath.Dir(file), 0o755))
	require.NoError(b, os.WriteFile(file, draw(traces), 0o644))
	report(b, float64(traces[0].totalLost), "lost-without-bowout")
}

// record begins each stop at the same point of the consumer's cache period.
func record(b *testing.B, name, config string, program harness.Program, stop matrix.Stop) trace {
	w := onEtcd(b)
	p, spare := pair(w, config)
	consumer := w.Host("").Consumer(program)
	stopAt := time.Now().Add(period + 300*time.Millisecond)
	consumer.Reach(p, spare)
	load := w.Load(rate, consumer.Call(harness.Work))
	time.Sleep(time.Until(stopAt))

	tr, zero := trace{name: name}, time.Now()
	tr.took, _ = stop(p)
	time.Sleep(time.Until(zero.Add(after)))
	tr.totalLost = load.Stop().Lost
	for _, r := range load.Since(zero.Add(-before)) {
		switch i := int((r.Sent.Sub(zero) + before) / bin); {
		case i >= bins:
		case r.Err != nil:
			tr.lost[i]++
		case r.ServedBy == p.Addr():
			tr.answered[i]++
		}
	}
	return tr
}

func draw(traces []trace) []byte {
	var svg bytes.Buffer
	add := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	x := func(t time.Duration) float64 { return left + binWidth*float64(t+before)/float64(bin) }
	right, bottom := left+bins*binWidth, top+len(traces)*rowHeight

	add(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" fill="#222">`, right+24, bottom+48)
	add(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	add(`<text x="16" y="24" font-size="15" font-weight="bold">Requests sent to a provider as it stops: <tspan fill=%q>answered</tspan> and <tspan fill=%q>lost</tspan></text>`,
		answeredColour, lostColour)
	add(`<text x="16" y="43" fill="#666">%d requests a second over two providers, %v calls, a %v cache. Each bar is %v.</text>`, rate, harness.Work, period, bin)
	for t := -before; t <= after; t += time.Second {
		add(`<path d="M%.0f %dV%d" stroke="#e4e4e4"/>`, x(t), top, bottom+4)
		add(`<text x="%.0f" y="%d" text-anchor="middle" fill="#666">%.0f</text>`, x(t), bottom+19, t.Seconds())
	}
	add(`<text x="%d" y="%d" text-anchor="middle" fill="#666">seconds from the start of the stop</text>`, (left+right)/2, bottom+38)

	for row, tr := range traces {
		base := top + (row+1)*rowHeight
		add(`<text x="16" y="%d" font-weight="bold">%s</text>`, base-22, tr.name)
		add(`<text x="16" y="%d" fill="#666">%d ms, %d lost</text>`, base-4, tr.took.Milliseconds(), tr.totalLost)
		bars := func(colour string, counts, under [bins]int) {
			var path bytes.Buffer
			for i, n := range counts {
				if n > 0 {
					fmt.Fprintf(&path, "M%d %dv-%d", left+i*binWidth+binWidth/2, base-under[i]*callHeight, n*callHeight)
				}
			}
			add(`<path d="%s" stroke=%q stroke-width="%d"/>`, &path, colour, binWidth-1)
		}
		bars(answeredColour, tr.answered, [bins]int{})
		bars(lostColour, tr.lost, tr.answered)
		add(`<path d="M%d %dH%d" stroke="#999"/>`, left, base, right)
		add(`<path d="M%.1f %dv-52" stroke="#222" stroke-width="1.5"/><text x="%.1f" y="%d" font-size="11">SIGKILL</text>`, x(tr.took), base, x(tr.took)+4, base-43)
	}
	add(`</svg>`)
	return svg.Bytes()
}
