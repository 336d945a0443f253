package providers

import (
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestProbe(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); r.URL.Path == "/moved" {
			http.Redirect(w, r, "/", http.StatusFound)
		} else if r.Method != http.MethodPost || password != "hunter2" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	base := strings.Replace(server.URL, "//", "//user:hunter2@", 1)
	assert.NoError(t, Probe(t.Context(), http.MethodPost, base))
	assert.EqualError(t, Probe(t.Context(), http.MethodGet, base+"/up?key=hunter2"), "GET "+server.URL+"/up: status 503")
	assert.ErrorContains(t, Probe(t.Context(), http.MethodPost, base+"/moved"), "status 302")

	server.Close()
	for _, url := range []string{base + "?key=hunter2", "http://user:hunter2/", "ftp://user:hunter2@127.0.0.1"} {
		err := Probe(t.Context(), http.MethodGet, url)
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

const (
	prometheusPage = `# HELP calls Calls.
# TYPE calls gauge
calls{path="/a",note="x} \"y\""} 2
calls{path="/b"} 3 1700000000
calls_total 100
this line is broken {
idle 0
nan NaN
mixed{k="a"} 1
mixed{k="b"} -1
`
	actuatorPage = `{"name":"calls","measurements":[{"statistic":"ACTIVE_TASKS","value":4.0},{"statistic":"MAX","value":null}]}`
)

func TestParseFigure(t *testing.T) {
	for _, c := range []struct {
		page, metric string
		want         float64
		problem      string
	}{
		{page: prometheusPage, metric: "calls", want: 5},
		{page: prometheusPage, metric: `calls{path="/b"}`, want: 3},
		{page: prometheusPage, metric: "idle", want: 0},
		{page: "calls 1\r\n", metric: "calls", want: 1},
		{page: actuatorPage, metric: "ACTIVE_TASKS", want: 4},
		{page: prometheusPage, metric: "call", problem: "no metric"},
		{page: prometheusPage, metric: `calls{path="/c"}`, problem: "no metric"},
		{page: prometheusPage, metric: "calls{", problem: "not of the form"},
		{page: prometheusPage, metric: "", problem: "not of the form"},
		{page: prometheusPage, metric: "nan", problem: "not a count"},
		{page: prometheusPage, metric: "mixed", problem: "not a count"},
		{page: "calls 0", metric: "calls", problem: "cut off"},
		{page: "calls\n", metric: "calls", problem: `metric "calls"`},
		{page: "", metric: "calls", problem: "no metric"},
		{page: actuatorPage, metric: "MAX", problem: "no metric"},
		{page: actuatorPage[:50], metric: "ACTIVE_TASKS", problem: "not an Actuator metric"},
	} {
		got, err := parseFigure([]byte(c.page), c.metric)
		if c.problem != "" {
			assert.ErrorContains(t, err, c.problem, c.metric)
		} else if assert.NoError(t, err, c.metric) {
			assert.Equal(t, c.want, got, c.metric)
		}
	}
}

func TestReadFigureRefusesPartOfAnAnswer(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/short" {
			w.Header().Set("Content-Length", "100")
		}
		fmt.Fprintln(w, "calls 0")
		if r.URL.Path == "/huge" {
			fmt.Fprint(w, strings.Repeat("\n", maxFigureBody))
		}
	}))
	defer server.Close()
	_, err := ReadFigure(t.Context(), server.URL+"/short", "calls")
	assert.ErrorContains(t, err, "unexpected EOF")
	_, err = ReadFigure(t.Context(), server.URL+"/huge", "calls")
	assert.ErrorContains(t, err, "larger than 16 MiB")
}

func FuzzParseFigure(f *testing.F) {
	f.Add(prometheusPage, `calls{path="/a"}`)
	f.Add(actuatorPage, "ACTIVE_TASKS")
	f.Add("calls{} 1\n", "# TYPE calls gauge")
	f.Fuzz(func(t *testing.T, page, metric string) {
		if got, err := parseFigure([]byte(page), metric); err == nil {
			assert.True(t, got >= 0 && !math.IsInf(got, 0))
		}
	})
}
