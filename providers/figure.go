package providers

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// maxFigureBody is the largest page of metrics that is read.
const maxFigureBody = 16 << 20

// ReadFigure fetches one number. In Prometheus text, metric is a name with an
// optional {label="value"} filter, and the series that match are summed. In Spring
// Actuator JSON it is a statistic, such as VALUE or ACTIVE_TASKS. A figure that is
// missing, cut off, negative or not a number is an error, never 0.
func ReadFigure(ctx context.Context, url, metric string) (figure float64, err error) {
	const accept = "text/plain;version=0.0.4, application/json;q=0.9, */*;q=0.1"
	err = call(ctx, http.MethodGet, url, accept, func(r io.Reader) error {
		body, err := io.ReadAll(io.LimitReader(r, maxFigureBody+1))
		if err != nil {
			return err
		}
		if len(body) > maxFigureBody {
			return fmt.Errorf("the answer is larger than %d MiB", maxFigureBody>>20)
		}
		figure, err = parseFigure(body, metric)
		return err
	})
	return figure, err
}

func parseFigure(body []byte, metric string) (float64, error) {
	parse := prometheusValues
	if bytes.HasPrefix(bytes.TrimSpace(body), []byte("{")) {
		parse = actuatorValues
	}
	values, err := parse(body, metric)
	if err != nil {
		return 0, err
	}
	if len(values) == 0 {
		return 0, fmt.Errorf("the answer has no metric %q", metric)
	}
	var sum float64
	for _, v := range values {
		if sum += v; v < 0 || math.IsNaN(v) || math.IsInf(sum, 0) {
			return 0, fmt.Errorf("metric %q is %v, which is not a count", metric, v)
		}
	}
	return sum, nil
}

func actuatorValues(body []byte, statistic string) ([]float64, error) {
	var page struct {
		Measurements []struct {
			Statistic string
			Value     *float64
		}
	}
	if err := json.Unmarshal(body, &page); err != nil {
		return nil, fmt.Errorf("the answer is not an Actuator metric: %w", err)
	}
	var values []float64
	for _, m := range page.Measurements {
		if strings.EqualFold(m.Statistic, statistic) && m.Value != nil {
			values = append(values, *m.Value)
		}
	}
	return values, nil
}

func prometheusValues(body []byte, selector string) ([]float64, error) {
	// A selector is spelled like a sample without its value.
	wanted, err := parseSamples([]byte(selector + " 0\n"))
	if err != nil || len(wanted) != 1 || strings.Contains(selector, "\n") {
		return nil, fmt.Errorf(`metric %q is not of the form name or name{label="value"}`, selector)
	}
	if len(body) > 0 && !bytes.HasSuffix(body, []byte("\n")) {
		return nil, errors.New("the answer is cut off: its last line has no end")
	}
	var values []float64
	for name, filter := range wanted {
		// Parsing only this metric's lines is quick, and survives faults in the others.
		var lines []byte
		for line := range bytes.Lines(body) {
			rest, ok := bytes.CutPrefix(bytes.TrimSpace(line), []byte(name))
			if ok && (len(rest) == 0 || rest[0] == '{' || rest[0] == ' ' || rest[0] == '\t') {
				lines = append(append(append(lines, name...), rest...), '\n')
			}
		}
		families, err := parseSamples(lines)
		if err != nil {
			return nil, fmt.Errorf("metric %q: %w", selector, err)
		}
		for _, series := range families[name].GetMetric() {
			if hasLabels(series, filter.GetMetric()[0].GetLabel()) {
				values = append(values, series.GetUntyped().GetValue())
			}
		}
	}
	return values, nil
}

func parseSamples(text []byte) (map[string]*dto.MetricFamily, error) {
	parser := expfmt.NewTextParser(model.LegacyValidation)
	return parser.TextToMetricFamilies(bytes.NewReader(text))
}

func hasLabels(series *dto.Metric, labels []*dto.LabelPair) bool {
	for _, want := range labels {
		if !slices.ContainsFunc(series.GetLabel(), func(l *dto.LabelPair) bool {
			return l.GetName() == want.GetName() && l.GetValue() == want.GetValue()
		}) {
			return false
		}
	}
	return true
}
