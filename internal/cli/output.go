package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/cobra"
)

// plainWriter escapes the characters that a terminal would obey instead of
// showing. The escapes are JSON's, so JSON passes through with its meaning.
type plainWriter struct{ to io.Writer }

func (w plainWriter) Write(p []byte) (int, error) {
	var text strings.Builder
	for _, r := range string(p) {
		if r != '\n' && r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
			fmt.Fprintf(&text, `\u%04x`, r)
		} else {
			text.WriteRune(r)
		}
	}
	if _, err := io.WriteString(w.to, text.String()); err != nil {
		return 0, err
	}
	return len(p), nil
}

// oneLine quotes text that would otherwise forge a line or a column.
func oneLine(text string) string {
	if strings.ContainsAny(text, "\n\t\v\f") {
		return strconv.Quote(text)
	}
	return text
}

// report is the result of a command, which is printed as JSON or as text.
type report interface{ print(*page) }

func formatFlag(cmd *cobra.Command, format *string) {
	choiceFlag(cmd, format, "format", "output format", "text", "json")
}

func writeReport(w io.Writer, format string, r report) error {
	if format == "json" {
		encoder := json.NewEncoder(w)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		return encoder.Encode(r)
	}
	p := &page{}
	r.print(p)
	_, err := io.WriteString(w, p.String())
	return err
}

// page is a report as text.
type page struct{ strings.Builder }

func (p *page) line(format string, args ...any) {
	p.WriteString(oneLine(fmt.Sprintf(format, args...)) + "\n")
}

// gap separates what follows from anything before it.
func (p *page) gap() {
	if p.Len() > 0 {
		p.WriteByte('\n')
	}
}

// table aligns rows under a heading. With no rows it prints nothing.
func (p *page) table(heading string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	p.gap()
	w := tabwriter.NewWriter(p, 0, 0, 2, ' ', 0)
	_, _ = io.WriteString(w, heading+"\n") // A page cannot fail.
	for _, row := range rows {
		for i := range row {
			row[i] = oneLine(row[i])
		}
		_, _ = io.WriteString(w, strings.Join(row, "\t")+"\n")
	}
	_ = w.Flush()
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func choose(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}
