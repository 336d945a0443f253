package verdict

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/providers"
	"github.com/stretchr/testify/require"
)

const (
	ms   = time.Millisecond
	sec  = time.Second
	step = 100 * ms
	// never is the answer of a scene that is not safe within its two minutes.
	never = time.Duration(-1)
)

var (
	zero     = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	consumer = netip.MustParseAddr("10.0.0.8")
	monitor  = netip.MustParseAddr("10.0.0.9")
)

// caller is one peer. Times count from when the marks were read back.
type caller struct {
	from         netip.Addr
	every, until time.Duration
	// burst is how many calls it makes each time, on as many connections.
	burst int
	// closes is when its connections close; with short, each does after its call.
	closes time.Duration
	short  bool
	// streams: the provider sends, and the peer does not.
	streams bool
	// subscribed: a subscriber answers for its connections.
	subscribed bool
}

// scene plays a drain with a cache of 5 s and requests of at most 10 s.
type scene struct {
	callers  []caller
	blind    bool
	ignore   []netip.Prefix
	declared bool
	// acknowledged is when the one subscriber does; 0 is no subscriber.
	acknowledged time.Duration
	proxy        bool
	// sparse samples the sockets only twice a second, as with 10,000 connections.
	sparse bool
	// change has the last word on the facts.
	change func(f *Facts, at time.Duration)
}

func (c caller) sample(n int, at time.Duration, s *providers.Sample) {
	made := int(min(at, c.until)/c.every) + 1
	before := int(min(at-step, c.until)/c.every) + 1
	for b := range max(c.burst, 1) {
		conn := providers.Conn{ID: uint64(n*1000 + b), Peer: netip.AddrPortFrom(c.from, uint16(40000+n*1000+b))}
		conn.Received, conn.Segments, conn.SinceReceived = uint64(made*100), uint32(made), at-time.Duration(made-1)*c.every
		if c.streams {
			conn.Sent, conn.Received, conn.Segments, conn.SinceReceived = conn.Received, 100, 1, at
		}
		for i := before; c.short && i < made; i++ {
			s.Closed = append(s.Closed, providers.Conn{ID: uint64(1e9+i*1e4) + conn.ID, Peer: conn.Peer, Received: 100, Segments: 1})
		}
		if !c.short && (c.closes == 0 || at < c.closes) {
			s.Open = append(s.Open, conn)
		}
	}
}

// play returns when the scene is first safe, with that verdict or the last one.
func (s scene) play() (time.Duration, Verdict, Facts) {
	traffic := NewTraffic(s.ignore)
	var v Verdict
	var f Facts
	for at := time.Duration(0); at <= 120*sec; at += step {
		if s.sparse && at%(5*step) != 0 {
			continue
		}
		now := zero.Add(at)
		f = Facts{Bounds: Bounds{5 * sec, 10 * sec, s.declared}, Written: true, Hidden: zero, Confirmed: now, Audience: Audience{Read: true}}
		if s.acknowledged != 0 {
			done := s.acknowledged != never && at >= s.acknowledged
			f.Audience.Subscribers = []api.Subscriber{{Name: "checkout", Host: "b", Proxy: s.proxy, Acknowledged: done}}
			if done {
				f.Audience.Acknowledged = zero.Add(s.acknowledged)
			}
		}
		if !s.blind {
			f.Traffic = traffic
		}
		if s.change != nil {
			s.change(&f, at)
		}
		sample := providers.Sample{At: now}
		for n, c := range s.callers {
			c.sample(n, at, &sample)
		}
		if traffic.Observe(sample, f.Cutoff()); !f.Audience.Acknowledged.IsZero() {
			traffic.Vet(func(from netip.AddrPort) bool { return s.callers[(from.Port()-40000)/1000].subscribed },
				func(host netip.Addr) bool { return host == consumer })
		}
		if v = Decide(f, now); v.Safe() {
			return at, v, f
		}
	}
	return never, v, f
}

func figure(busy func(at time.Duration) float64, fig Figure) func(*Facts, time.Duration) {
	return func(f *Facts, at time.Duration) {
		fig.Source, fig.At, fig.Busy = "metric", zero.Add(at), busy(at)
		f.Figures = []Figure{fig}
	}
}

func busyUntil(end time.Duration) func(time.Duration) float64 {
	return func(at time.Duration) float64 { return float64(min(1, max(0, end-at))) }
}

func TestRules(t *testing.T) {
	const forever = time.Hour
	stock := caller{from: consumer, every: 10 * ms, until: 2 * sec}
	subscribed := caller{from: consumer, every: 10 * ms, until: 10 * ms, subscribed: true}
	health := caller{from: monitor, every: sec, until: forever}
	for name, tc := range map[string]struct {
		scene
		at time.Duration
		// want is the evidence, or the kind of the first blocker.
		want []string
	}{
		"with no evidence it waits both bounds":       {scene{blind: true}, 15 * sec, []string{Waited, Waited}},
		"silence never shortens consumer_cache":       {scene{}, 5 * sec, []string{Waited, Closed}},
		"an idle connection waits from its last call": {scene{callers: []caller{stock}}, 12 * sec, []string{Waited, Waited}},
		"closed connections end the wait":             {scene{callers: []caller{{from: consumer, every: 10 * ms, until: 2 * sec, closes: 7 * sec}}}, 7 * sec, []string{Waited, Closed}},
		"background cannot push past both bounds":     {scene{callers: []caller{health}}, 15 * sec, []string{Waited, Waited}},
		"nor can two checks a second":                 {scene{callers: []caller{{from: monitor, every: 500 * ms, until: forever}}}, 15 * sec, []string{Waited, Waited}},
		"nor a scrape of several pages":               {scene{callers: []caller{{from: monitor, every: 4 * sec, until: forever, burst: 4}}}, 15 * sec, []string{Waited, Waited}},
		"a peer that keeps calling holds the drain":   {scene{callers: []caller{{from: consumer, every: 300 * ms, until: forever}}}, never, []string{BlockPeer}},
		"so does one on short connections":            {scene{callers: []caller{{from: consumer, every: 50 * ms, until: forever, short: true}}}, never, []string{BlockPeer}},
		"so does one that calls in bursts":            {scene{callers: []caller{{from: consumer, every: 2 * sec, until: forever, burst: 20}}}, never, []string{BlockPeer}},
		"an overstayer's last call gets max_request":  {scene{callers: []caller{{from: consumer, every: 10 * ms, until: 20 * sec}}}, 30 * sec, []string{Waited, Waited}},
		"an ignored peer holds nothing":               {scene{callers: []caller{{from: monitor, every: 10 * ms, until: forever}}, ignore: []netip.Prefix{netip.MustParsePrefix("10.0.0.9/32")}}, 5 * sec, []string{Waited, Closed}},
		"an endless stream misses the deadline":       {scene{callers: []caller{{from: consumer, every: 100 * ms, until: forever, streams: true}}}, never, []string{BlockStream}},
		"even when samples are sparse":                {scene{sparse: true, callers: []caller{{from: consumer, every: 20 * ms, until: forever, streams: true}}}, never, []string{BlockStream}},
		"and so does a peer that keeps calling":       {scene{sparse: true, callers: []caller{{from: consumer, every: 300 * ms, until: forever}}}, never, []string{BlockPeer}},
		"but not background":                          {scene{sparse: true, callers: []caller{health}}, 15 * sec, []string{Waited, Waited}},
		"acknowledgements are enough if declared":     {scene{declared: true, acknowledged: step, callers: []caller{subscribed}}, step, []string{Acknowledged, Acknowledged}},
		"and the marks need not be visible yet":       {scene{declared: true, acknowledged: step, change: func(f *Facts, _ time.Duration) { f.Hidden = time.Time{} }}, step, []string{Acknowledged, Acknowledged}},
		"but they must be written":                    {scene{declared: true, acknowledged: step, change: func(f *Facts, _ time.Duration) { f.Written = false }}, never, []string{BlockMark}},
		"undeclared they prove nothing":               {scene{acknowledged: step}, 5 * sec, []string{Waited, Closed}},
		"no subscriber is no acknowledgement":         {scene{declared: true}, 5 * sec, []string{Waited, Closed}},
		"a silent subscriber costs time":              {scene{declared: true, acknowledged: never}, 5 * sec, []string{Waited, Closed}},
		"a silent proxy holds the drain":              {scene{acknowledged: never, proxy: true}, never, []string{BlockProxy}},
		"nobody hides behind a subscribed neighbour":  {scene{declared: true, acknowledged: step, callers: []caller{subscribed, stock}}, 12 * sec, []string{Waited, Waited}},
		"a stranger that disconnects is still one":    {scene{declared: true, acknowledged: step, callers: []caller{{from: consumer, every: forever, until: forever, closes: sec}}}, 5 * sec, []string{Waited, Closed}},
		"short calls from another host veto":          {scene{declared: true, acknowledged: 2 * step, callers: []caller{{from: monitor, every: 50 * ms, until: sec, short: true}}}, 5 * sec, []string{Waited, Closed}},
		"a listed consumer vetoes":                    {scene{declared: true, acknowledged: step, change: func(f *Facts, _ time.Duration) { f.Audience.Vetoes = []api.Blocker{{Kind: BlockStranger}} }}, 5 * sec, []string{Waited, Closed}},
		"a failed look at the sockets vetoes":         {scene{declared: true, acknowledged: step, blind: true, change: func(f *Facts, _ time.Duration) { f.SocketTrouble = errors.New("no") }}, 15 * sec, []string{Waited, Waited}},
		"an idle figure ends the wait":                {scene{callers: []caller{stock}, change: figure(busyUntil(6*sec), Figure{Complete: true})}, 6 * sec, []string{Waited, Counted}},
		"one that misses some requests does not":      {scene{callers: []caller{stock}, change: figure(busyUntil(0), Figure{})}, 12 * sec, []string{Waited, Waited}},
		"a busy figure outlasts max_request":          {scene{change: figure(busyUntil(40*sec), Figure{Complete: true})}, 40 * sec, []string{Waited, Counted}},
		"and outlasts acknowledgements":               {scene{declared: true, acknowledged: step, change: figure(busyUntil(sec), Figure{Complete: true})}, sec, []string{Acknowledged, Acknowledged}},
		"a figure that fails holds the drain":         {scene{change: figure(busyUntil(0), Figure{Complete: true, Err: errors.New("404")})}, never, []string{BlockInflight}},
		"a figure read too early is no evidence":      {scene{change: func(f *Facts, _ time.Duration) { f.Figures = []Figure{{At: zero.Add(sec), Complete: true}} }}, never, []string{BlockInflight}},
		"jobs are always counted":                     {scene{declared: true, acknowledged: step, change: figure(busyUntil(50*sec), Figure{Jobs: true})}, 50 * sec, []string{Acknowledged, Counted}},
		"idle jobs say nothing of requests":           {scene{blind: true, change: figure(busyUntil(0), Figure{Jobs: true, Complete: true})}, 15 * sec, []string{Waited, Counted}},
		"a worker that has not reported is unknown":   {scene{change: func(f *Facts, _ time.Duration) { f.Unlisted = true }}, never, []string{BlockJobs}},
		"marks that are not read back start no clock": {scene{change: func(f *Facts, _ time.Duration) { f.Hidden = time.Time{} }}, never, []string{BlockMark}},
		"the marks are read again after the cutoff":   {scene{change: func(f *Facts, _ time.Duration) { f.Confirmed = zero.Add(4 * sec) }}, never, []string{BlockCache}},
		"subscribers that were not read may be proxy": {scene{change: func(f *Facts, _ time.Duration) { f.Audience.Read = false }}, never, []string{BlockCache}},
		"an unreachable registry is no evidence":      {scene{change: func(f *Facts, _ time.Duration) { f.Trouble = errors.New("down") }}, never, []string{BlockRegistry}},
		"a dead provider is safe once it is marked":   {scene{change: func(f *Facts, at time.Duration) { f.Dead, f.Written = true, at >= sec }}, sec, []string{Dead, Dead}},
	} {
		t.Run(name, func(t *testing.T) {
			at, v, _ := tc.play()
			got := []string{v.Evidence.NewCalls, v.Evidence.RunningCalls}
			if at == never {
				got = []string{v.Blockers[0].Kind}
			}
			require.Equal(t, tc.want, got)
			require.Equal(t, tc.at, at)
		})
	}
}

func TestZeroFactsProveNothing(t *testing.T) {
	require.False(t, Decide(Facts{}, zero).Safe())
	require.False(t, Decide(Facts{Written: true, Bounds: Bounds{ConsumersAcknowledge: true}}, zero).Safe())
}

// Whatever mix of consumers keeps to the bounds, none has a call cut off, and the
// verdict is at most 1.5 s behind a script that sleeps for both.
func TestSafeWithinBoundsAndNeverSlow(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	upTo := func(d time.Duration) time.Duration { return time.Duration(1+random.Int64N(int64(d/ms))) * ms }
	for range 300 {
		s := scene{blind: random.IntN(4) == 0}
		var lastEnd time.Duration
		for n := range random.IntN(4) {
			c := caller{from: netip.AddrFrom4([4]byte{10, 0, 1, byte(n)}), every: upTo([]time.Duration{50 * ms, 4 * sec}[random.IntN(2)]), until: upTo(5 * sec), burst: random.IntN(12)}
			end := c.until/c.every*c.every + upTo(10*sec)
			if lastEnd = max(lastEnd, end); random.IntN(2) == 0 {
				c.closes = end
			}
			s.callers = append(s.callers, c)
		}
		if random.IntN(2) == 0 {
			s.callers = append(s.callers, caller{from: monitor, every: 450*ms + upTo(5*sec), until: time.Hour})
		}
		at, v, _ := s.play()
		require.GreaterOrEqual(t, at, max(lastEnd, 5*sec), "%+v", s)
		require.LessOrEqual(t, at, 16500*ms, "%+v", s)
		require.Empty(t, v.Blockers)
	}
}

func TestAdviceSaysWhoAndHowMuch(t *testing.T) {
	s := scene{declared: true, acknowledged: step, callers: []caller{{from: monitor, every: 10 * ms, until: 1500 * ms}}}
	at, v, f := s.play()
	notes := Advice(f, v, zero.Add(at))
	require.Contains(t, notes[0], "a connection from 10.0.0.9 belongs to no subscriber")
	require.Contains(t, notes[1], "consumer_cache: 2s would have saved 3s")
	require.Contains(t, notes[2], "max_request would have saved up to 6.5s")

	at, v, f = scene{acknowledged: sec}.play()
	require.Contains(t, Advice(f, v, zero.Add(at))[0], "consumers_acknowledge: true would have saved 4s")
}

func TestPeersAreListedByKind(t *testing.T) {
	_, _, f := scene{callers: []caller{{from: consumer, every: 10 * ms, until: time.Hour}, {from: monitor, every: sec, until: time.Hour}}}.play()
	peers := f.Traffic.Peers()
	require.Equal(t, []string{"calling", "background"}, []string{peers[0].Kind, peers[1].Kind})
	require.Len(t, peers[0].Activity, activitySeconds)
	require.Equal(t, 1, slices.Max(peers[1].Activity))
}
