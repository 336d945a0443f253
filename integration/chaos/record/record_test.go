package record

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func at(second float64) time.Time {
	return time.Unix(1000, 0).Add(time.Duration(second * float64(time.Second)))
}

func TestCheckBlamesEachFailedCall(t *testing.T) {
	waited := Stop{Address: "a", NewCalls: "waited", Killed: at(10), Back: at(12)}
	acknowledged, crash, exposed := waited, waited, waited
	acknowledged.NewCalls, crash.Crash, exposed.Exposed = "acknowledged", true, true
	for name, c := range map[string]struct {
		stop               Stop
		listed, sent, done float64
		want               Tally
	}{
		"sent after the kill":          {waited, 9, 10.5, 10.5, Tally{Stops: 1, Lost: 1}},
		"running at the kill":          {waited, 9, 9.5, 10.1, Tally{Stops: 1, Lost: 1}},
		"from too old a list":          {waited, 7, 10.5, 10.5, Tally{Stops: 1, OutOfBounds: 1}},
		"running for too long":         {waited, 8, 8.5, 10.1, Tally{Stops: 1, OutOfBounds: 1}},
		"old, but acknowledged":        {acknowledged, 1, 2, 10.1, Tally{Stops: 1, Lost: 1}},
		"listed after the last look":   {exposed, 9.9, 10.1, 10.1, Tally{Stops: 1, OutOfBounds: 1}},
		"listed before the last look":  {exposed, 9, 10.1, 10.1, Tally{Stops: 1, Lost: 1}},
		"to a crashed provider":        {crash, 9, 10.5, 10.5, Tally{Crashes: 1, Crashed: 1}},
		"after the provider came back": {waited, 12, 13, 13, Tally{Stops: 1, Unrelated: 1}},
	} {
		call := Call{Address: "a", Listed: at(c.listed), Sent: at(c.sent), Done: at(c.done), Err: "refused"}
		fleet := Fleet{Providers: 2, ConsumerCache: 2 * time.Second, MaxRequest: time.Second, Stops: []Stop{c.stop}, Calls: []Call{call}}
		tally, broken := fleet.Check()
		c.want.Calls = 1
		assert.Equal(t, c.want, tally, name)
		assert.Len(t, broken, c.want.Lost, name)
	}
}

func TestCheckCountsOnlyOurOwnStopsAgainstMinOnline(t *testing.T) {
	first := Stop{Address: "a", Killed: at(1), Back: at(3)}
	for want, second := range []Stop{{Killed: at(2), Back: at(4), Crash: true}, {Killed: at(2), Back: at(4)}} {
		_, broken := Fleet{Providers: 3, MinOnline: 2, Stops: []Stop{first, second, {Killed: at(5), Back: at(6)}}}.Check()
		assert.Len(t, broken, want)
	}
}
