// Package console shows the agent's answers to people. Names and reasons come from
// registries and other users, so all text passes through Clean on its way out.
package console

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
)

// Clean spells out whatever in s a terminal would act on rather than show: control
// codes, line breaks, and marks that reorder text.
func Clean(s string) string {
	return escape(s, func(r rune) string { return strings.Trim(strconv.QuoteRuneToASCII(r), "'") })
}

// escape replaces each rune that is not graphic, and each invalid byte with U+FFFD.
func escape(s string, spell func(rune) string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(spell(r))
		}
	}
	return b.String()
}

// JSON writes v on one line. It also escapes the codes that JSON allows raw and
// terminals act on.
func JSON(w io.Writer, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(w, escape(string(data), func(r rune) (s string) {
		for _, unit := range utf16.Encode([]rune{r}) {
			s += fmt.Sprintf(`\u%04x`, unit)
		}
		return s
	}))
	return err
}

// Lines is text that is safe to show.
type Lines []string

// Print writes the lines.
func (l Lines) Print(w io.Writer) error {
	if len(l) == 0 {
		return nil
	}
	_, err := io.WriteString(w, strings.Join(l, "\n")+"\n")
	return err
}

func (l *Lines) add(format string, args ...any) { *l = append(*l, Clean(fmt.Sprintf(format, args...))) }

// table adds rows in aligned columns. An empty cell shows as a dash.
func (l *Lines) table(indent string, rows [][]string) {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if cells[i] = Clean(cell); cell == "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	w.Flush()
	for line := range strings.Lines(b.String()) {
		*l = append(*l, indent+strings.TrimRight(line, " \n"))
	}
}

// Failure is the one line that a failed command ends with.
func Failure(message string) Lines { return Lines{"bowout: " + Clean(message)} }

// span shows milliseconds as precisely as a reader cares for.
func span(ms int64) string {
	d := time.Duration(ms) * time.Millisecond
	switch {
	case d < time.Second:
		return fmt.Sprint(ms, "ms")
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

func timestamp(t time.Time) string { return t.Local().Format(time.DateTime) }

// join joins the parts that are not empty.
func join(sep string, parts ...string) string {
	var kept []string
	for _, part := range parts {
		if part != "" {
			kept = append(kept, part)
		}
	}
	return strings.Join(kept, sep)
}

// optional formats value, or gives nothing if it is zero.
func optional[T comparable](format string, value T) string {
	var zero T
	if value == zero {
		return ""
	}
	return fmt.Sprintf(format, value)
}

// tally counts items by word, in order of appearance: "2 calling, 1 idle".
func tally[T any](items []T, word func(T) string) string {
	var order []string
	counts := map[string]int{}
	for _, item := range items {
		w := word(item)
		if counts[w]++; counts[w] == 1 {
			order = append(order, w)
		}
	}
	for i, w := range order {
		order[i] = fmt.Sprint(counts[w], " ", w)
	}
	return strings.Join(order, ", ")
}
