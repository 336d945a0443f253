package dubbo_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"github.com/bowout/bowout/registry/dubbo"
)

var (
	rule = dubbo.Service{Interface: "a.B"}.Rule()
	here = []string{"10.0.0.7:20880"}
)

const operators = `# Keep reads on the replicas.
scope: service
key: 'a.B::'
force: true
priority: 3
conditions:
  - method = get* => host = 10.0.1.*
  - => address != 10.0.0.7:20880
`

type document struct {
	Key            string
	Enabled, Force bool
	Conditions     []string
}

func read(t require.TestingT, doc []byte) (d document) {
	require.NoError(t, yaml.Unmarshal(doc, &d))
	return d
}

func TestADocumentOfOurOwnIsNotForcedAndGoesWithItsCondition(t *testing.T) {
	doc, err := rule.Add(nil, here)
	require.NoError(t, err)
	assert.Equal(t, document{Key: "a.B::", Enabled: true, Conditions: []string{"address != bowout.v1 => address != 10.0.0.7:20880"}}, read(t, doc))
	doc, err = rule.Remove(doc, here)
	require.NoError(t, err)
	assert.Nil(t, doc)
}

func TestAnOperatorsDocumentComesBackAsItWas(t *testing.T) {
	doc, err := rule.Add([]byte(operators), here)
	require.NoError(t, err)
	assert.True(t, read(t, doc).Force)
	assert.Equal(t, append([]string{dubbo.Condition(here[0])}, read(t, []byte(operators)).Conditions...), read(t, doc).Conditions)
	doc, err = rule.Remove(doc, here)
	require.NoError(t, err)
	assert.Equal(t, operators, string(doc))
}

func TestADocumentThatWouldIgnoreOurConditionIsRefused(t *testing.T) {
	for doc, cause := range map[string]string{
		operators + "enabled: false":           "switched off",
		operators + "enabled: 'No'":            "switched off",
		"configVersion: v3.1\nconditions: []":  "v3.0 form",
		"conditions: one":                      "not a list",
		"- a list":                             "not a YAML mapping",
		"key: [":                               "correct or delete",
		strings.Repeat("#", dubbo.MaxRule+100): "larger than",
	} {
		_, err := rule.Add([]byte(doc), here)
		require.ErrorContains(t, err, cause)
		require.ErrorContains(t, err, rule.Name())
		same, err := rule.Remove([]byte(doc), here)
		require.NoError(t, err, "there is nothing of ours to undo")
		require.Equal(t, doc, string(same))
	}
}

func TestOurConditionLeavesADocumentThatWasSwitchedOffSince(t *testing.T) {
	doc, err := rule.Add([]byte(operators), here)
	require.NoError(t, err)
	doc, err = rule.Remove(append(doc, "enabled: false\n"...), here)
	require.NoError(t, err)
	assert.Equal(t, operators+"enabled: false\n", string(doc))
}

func TestAnAddressStaysAnAddress(t *testing.T) {
	for _, address := range []string{"*:1", "a,b:1", "a & port = 2:1", "1~9:1", "$host:1", "a\n:1", "nothing"} {
		_, err := rule.Add(nil, []string{address})
		assert.Error(t, err, address)
	}
	// This is what the router does to a condition before it parses it.
	for _, address := range []string{"provider.example:1", "a.consumer.provider.b:1"} {
		seen := strings.ReplaceAll(strings.ReplaceAll(dubbo.Condition(address), "consumer.", ""), "provider.", "")
		assert.True(t, strings.HasSuffix(seen, "!= "+address), seen)
	}
	assert.Contains(t, dubbo.Condition("[fd00::7]:1"), "!= [fd00::7]:1,fd00::7:1")
}

func TestHostsShareADocument(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		start := []byte(rapid.SampledFrom([]string{"", operators, `{"conditions": ["=> host != x"]}`}).Draw(t, "start"))
		doc, want := start, map[string]bool{}
		for _, condition := range read(t, start).Conditions {
			want[condition] = true
		}
		for range rapid.IntRange(1, 12).Draw(t, "steps") {
			address := rapid.SampledFrom([]string{"10.0.0.7:20880", "10.0.0.7:2088", "[fd00::7]:1"}).Draw(t, "address")
			var err error
			if rapid.Bool().Draw(t, "add") {
				doc, err = rule.Add(doc, []string{address})
				want[dubbo.Condition(address)] = true
			} else {
				doc, err = rule.Remove(doc, []string{address})
				delete(want, dubbo.Condition(address))
			}
			require.NoError(t, err)
			require.ElementsMatch(t, slices.Collect(maps.Keys(want)), read(t, doc).Conditions)
			require.Equal(t, len(want) == 0, len(doc) == 0)
		}
	})
}

func FuzzRule(f *testing.F) {
	for _, seed := range []string{"", operators, "conditions:", "a: &a [x]\nconditions: *a", "{}", "# only this"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, doc []byte) {
		added, err := rule.Add(doc, here)
		if err != nil {
			return
		}
		again, err := rule.Add(added, here)
		require.NoError(t, err)
		require.Equal(t, added, again)
		removed, err := rule.Remove(added, here)
		require.NoError(t, err)
		require.NotEqual(t, added, removed)
	})
}
