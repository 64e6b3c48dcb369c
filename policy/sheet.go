package policy

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/quota"
)

// maxTitleRows is how many rows may stand above a table's header.
const maxTitleRows = 20

const cellSeparators = ",;\t|"

var separatorNames = map[rune]string{',': "comma", ';': "semicolon", '\t': "tab", '|': "bar"}

// sheet is a CSV file from its header down, without the rows that are blank.
type sheet struct {
	separator rune
	header    []string
	keyColumn int
	records   []record
}

// record is a row. Its cells are trimmed, and the last is not empty.
type record struct {
	line  int
	cells []string
}

func (r record) cell(column int) string {
	if column < len(r.cells) {
		return r.cells[column]
	}
	return ""
}

type sheetError struct {
	line    int
	message string
}

// readSheet takes for the header the first row that, under some separator, has the key's column beside another.
func readSheet(text, keyHeading string) (*sheet, *sheetError) {
	var (
		s      *sheet
		rest   *csv.Reader
		header record
	)
	for _, separator := range cellSeparators {
		reader := csv.NewReader(strings.NewReader(text))
		reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = separator, -1, separator != '\t'
		for range maxTitleRows + 1 {
			row, _ := readRecord(reader) // a title, or a row under the wrong separator, need not be CSV
			if len(row.cells) > 1 && columnsNamed(row.cells, keyHeading) != nil && (s == nil || row.line < header.line) {
				s, rest, header = &sheet{separator: separator, header: row.cells}, reader, row
				break
			}
		}
	}
	if s == nil {
		return nil, &sheetError{1, fmt.Sprintf("no header has a column %q beside a column of limits; add a header row, or name the column of keys with key_column", keyHeading)}
	}
	keyColumns := columnsNamed(s.header, keyHeading)
	if s.keyColumn = keyColumns[0]; len(keyColumns) > 1 {
		return nil, &sheetError{header.line, fmt.Sprintf("%d columns are named %q; rename all but one", len(keyColumns), keyHeading)}
	}
	for {
		row, err := readRecord(rest)
		if errors.Is(err, io.EOF) {
			return s, nil
		} else if fault, ok := errors.AsType[*csv.ParseError](err); ok {
			return nil, &sheetError{fault.StartLine, "a double quote in this row is out of place, or never closed; put the whole value in double quotes, and double those inside it"}
		}
		// Exports that were joined repeat the header.
		if len(row.cells) > 0 && !slices.Equal(row.cells, s.header) && !row.isComment() {
			s.records = append(s.records, row)
		}
	}
}

func (r record) isComment() bool { return len(r.cells) == 1 && strings.HasPrefix(r.cells[0], "#") }

func readRecord(reader *csv.Reader) (record, error) {
	cells, err := reader.Read()
	if err != nil {
		return record{}, err
	}
	line, _ := reader.FieldPos(0)
	width := 0
	for i := range cells {
		if cells[i] = strings.TrimSpace(strings.TrimPrefix(cells[i], "\ufeff")); cells[i] != "" {
			width = i + 1
		}
	}
	return record{line, cells[:width]}, nil
}

// columnsNamed finds a heading in any letter case, with or without spaces, dashes and underscores.
func columnsNamed(header []string, heading string) []int {
	plain := func(text string) string { return separators.Replace(strings.Join(strings.Fields(text), "")) }
	want := plain(heading)
	var found []int
	for i, cell := range header {
		if strings.EqualFold(plain(cell), want) {
			found = append(found, i)
		}
	}
	return found
}

// isNull reports whether a cell is how a database writes no value.
func isNull(cell string) bool { return cell == "" || cell == `\N` || strings.EqualFold(cell, "null") }

var (
	// decimalComma is a whole number that can only be read with a comma for its decimal sign: 1000,0, 1.000,00 or 1.000.000.
	decimalComma = regexp.MustCompile(`^(?:(\d+|[1-9]\d{0,2}(?:[.\p{Zs}]\d{3})+),00?|([1-9]\d{0,2}(?:\.\d{3}){2,}))$`)
	// exponent is 1e+05 or 5.000E+03, but not 1.23E+11: a spreadsheet rounds numbers that long unasked.
	exponent = regexp.MustCompile(`^\d(?:(?:\.\d+)?[eE]\+?0?\d|[eE]\+?\d\d)$`)
	twoWays  = regexp.MustCompile(`^\d{1,3}\.\d{3}$`)
)

// cellNumber reads a limit in a table. With noNumber comes the fix.
func cellNumber(text string) (n int64, advice string) {
	if n := plainNumber(text); n != noNumber {
		return n, ""
	}
	if parts := decimalComma.FindStringSubmatch(text); parts != nil {
		text = strings.ReplaceAll(parts[1]+parts[2], ".", "")
	} else if exponent.MatchString(text) {
		f, _ := strconv.ParseFloat(text, 64)
		text = strconv.FormatFloat(f, 'f', -1, 64)
	} else if twoWays.MatchString(text) {
		return noNumber, "the point may mark thousands or a fraction, so write the number without it"
	}
	n, err := quota.ParseAmount(text)
	if err != nil {
		return noNumber, "write a whole number of up to 15 digits, with no period or unit, or unlimited"
	}
	return n, ""
}
