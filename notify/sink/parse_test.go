package sink

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const include = "upstream a {\r\n" +
	"  server 10.0.0.1:80 weight=2; # one; the first\r\n" +
	"  server web down;\n" +
	"  # server 10.0.0.9:80;\n" +
	"}\nupstream b{\n" +
	"\tserver [::1]:81 down; #bowout\n" +
	"\tserver unix:/run/b.sock backup;\n}"

func TestIncludeKeepsAllButOurOwnBlocks(t *testing.T) {
	u, err := parseUpstreams(include)
	require.NoError(t, err)
	assert.Equal(t, []member{
		{group: "a", address: "10.0.0.1:80", usable: true},
		{group: "a", address: "web:80"},
		{group: "b", address: "[::1]:81", usable: true, blocked: true},
		{group: "b", usable: true},
	}, u.members)
	want := strings.NewReplacer("weight=2;", "weight=2 down; #bowout", "81 down; #bowout", "81;").Replace(include)
	assert.Equal(t, want, u.render([]bool{true, true, false, false}))
}

func TestIncludeThatCouldHideAServerIsRefused(t *testing.T) {
	for _, line := range []string{"server a:1; server b:1;", "upstream x { server a:1; }", "server\n a:1;", `server "a:1";`, "include more.conf;"} {
		_, err := parseUpstreams("server c:1;\n" + line)
		assert.ErrorContains(t, err, "line 2", line)
	}
}

func FuzzInclude(f *testing.F) {
	f.Add(include)
	f.Fuzz(func(t *testing.T, text string) {
		u, err := parseUpstreams(text)
		if err != nil {
			return
		}
		all, none := slices.Repeat([]bool{true}, len(u.members)), make([]bool, len(u.members))
		blocked, err := parseUpstreams(u.render(all))
		require.NoError(t, err)
		assert.Equal(t, u.render(none), blocked.render(none))
	})
}

func FuzzSnapshot(f *testing.F) {
	f.Add("Name: HAProxy\nPid: 7\n\n1\n# be_name srv_name srv_addr srv_op_state srv_admin_state srv_uweight srv_port\n" +
		"be s0 10.0.0.1 2 0 1 80\n\n# pxname,svname,qcur,scur,stot,\nbe,s0,0,1,9,\n\n")
	f.Fuzz(func(t *testing.T, answer string) {
		snap, _ := parseSnapshot(answer)
		for _, s := range snap.servers {
			assert.False(t, strings.ContainsAny(s.name, "; \n"), "a name must not end a command")
		}
	})
}

func TestRampOverloadsNobodyAndKeepsZeroWeights(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shares := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) share {
			weight := rapid.IntRange(0, 10).Draw(t, "weight")
			return share{weight, weight > 0, min(1, rapid.Float64Range(0, 2).Draw(t, "progress"))}
		}), 1, 8).Draw(t, "shares")
		weights := rampWeights(shares)
		var before, after float64
		for i, s := range shares {
			before, after = before+float64(s.weight), after+float64(weights[i])
		}
		for i, s := range shares {
			require.Equal(t, s.weight == 0, weights[i] == 0)
			require.LessOrEqual(t, weights[i], maxWeight)
			require.LessOrEqual(t, float64(weights[i])*before, 2.1*float64(s.weight)*after)
		}
	})
}
