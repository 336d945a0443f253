package agent

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/bowout/bowout/agent/journal"
	"github.com/bowout/bowout/providers"
	"github.com/bowout/bowout/registry"
	"github.com/bowout/bowout/registry/dubbo"
)

const (
	// steerSettle is how long a rule takes to reach consumers.
	steerSettle = time.Second
	// qosSettle is how long Dubbo gets to remove its entries, on a timer of 1 s.
	qosSettle = 2500 * time.Millisecond
)

// steering is the extra step for Dubbo. Its consumers close their connections when
// an entry goes, so calls are steered away and left to finish before that.
type steering struct {
	// steered is how many of the record's rules are in place, since steeredAt.
	steered   int
	steeredAt time.Time
	// calm: no call is running that the removal could cut off.
	calm bool
	// qosAt is when the provider's own offline command was tried.
	qosAt   time.Time
	qosDone bool
}

func steers(e journal.Entry) bool { return e.Steer && e.Ours() }

// intendSteering records the rules that are about to be written.
func (o *outage) intendSteering() {
	for _, e := range filter(o.rec.Entries, steers) {
		if !slices.ContainsFunc(o.rec.Steered, func(s journal.Entry) bool {
			return s.Registry == e.Registry && s.Layout == e.Layout && s.Service == e.Service && slices.Equal(s.Addresses, e.Addresses)
		}) {
			o.rec.Steered, o.dirty = append(o.rec.Steered, e), true
		}
	}
}

func (o *outage) steer(ctx context.Context) error {
	if o.steered == len(o.rec.Steered) {
		return nil
	}
	if err := worst(o.a.eachEntry(ctx, o.rec.Steered[o.steered:], withSteerer(registry.Steerer.Steer))...); err != nil {
		return err
	}
	o.steered, o.steeredAt, o.calm, o.drained = len(o.rec.Steered), time.Now(), false, false
	return nil
}

func withSteerer(call func(registry.Steerer, context.Context, registry.Entry) error) func(*backend, context.Context, registry.Entry) error {
	return func(b *backend, ctx context.Context, e registry.Entry) error {
		if s, ok := b.Registry.(registry.Steerer); ok {
			return call(s, ctx, e)
		}
		return errors.New("it cannot hold routing rules")
	}
}

// steeringNow reports that entries wait for running calls to finish.
func (o *outage) steeringNow() bool {
	return !o.calm && o.steered > 0 && slices.ContainsFunc(o.rec.Entries, func(e journal.Entry) bool { return e.Steer && o.unmarked(e) })
}

// withdraw has the provider remove its own entries, if it takes such a command.
// It then registers them again under its own session, which we cannot.
func (o *outage) withdraw(ctx context.Context) error {
	if o.rec.Replaced && o.steered > 0 {
		// The rules were there before this process was.
		o.calm = true
	}
	qos, offered := o.qos()
	if !o.calm || !o.qosAt.IsZero() || !offered || o.rec.Replaced {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if o.qosAt = time.Now(); o.rec.QoS {
		return nil
	}
	conn, err := qos.Dial(ctx)
	if err != nil {
		return nil // The port is closed, or another process's.
	}
	_ = conn.Close() // It carried nothing.
	o.rec.QoS, o.dirty = true, true
	if err := o.save(); err != nil {
		o.rec.QoS, o.qosAt = false, time.Time{}
		return err
	}
	switch err := qos.Offline(ctx); {
	case err == nil:
		o.qosDone, o.wroteAt = true, time.Now()
	case errors.Is(err, dubbo.ErrPartlyRegistered):
		o.rec.QoS, o.dirty = false, true
	default:
		o.note("Dubbo's offline command failed, so the registry's mark was used: " + err.Error())
	}
	return nil
}

func (o *outage) qos() (dubbo.QoS, bool) {
	if o.cfg.QoSPort == 0 || len(o.rec.Steered) == 0 || len(o.rec.Processes) == 0 || o.rec.Exited {
		return dubbo.QoS{}, false
	}
	process, port := o.rec.Processes[0], o.cfg.QoSPort
	return dubbo.QoS{Dial: func(ctx context.Context) (net.Conn, error) { return providers.DialInside(ctx, process, port) }}, true
}

// awaitingQoS reports that the provider has yet to remove some of its entries.
func (o *outage) awaitingQoS() bool {
	return o.qosDone && slices.ContainsFunc(o.rec.Entries, func(e journal.Entry) bool { return e.Steer && o.pending[e.ID()] })
}

// removable reports whether a steered entry may be marked now. What the provider
// has removed itself is marked too, which then changes nothing.
func (o *outage) removable(e journal.Entry) bool {
	_, there := o.present[e.ID()]
	return o.calm && (!o.qosDone || !there || time.Since(o.qosAt) > qosSettle)
}
