package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/weir/weir/internal/normal"
	"github.com/weir/weir/internal/suggest"
	"github.com/weir/weir/quota"
)

// maxTableWarnings keeps one table's bad rows from crowding out every other warning.
const maxTableWarnings = 10

// table is an entry of tables, while the policy is compiled.
type table struct {
	at   place
	path string
	// slot is the attribute that picks a row. Secret says that it is one, and then
	// no message quotes the file, in which a key may have slipped into any cell.
	slot   int
	secret bool
	// sheet is nil if the table could not be read.
	*sheet
	// rows gives the first row of each key, and repeats pairs each later one with it.
	rows    map[string]int
	repeats [][2]int
	// anyCase is rows by the lower case of keys that are paths.
	anyCase map[string]int
	// columns holds those that some rule reads, by position.
	columns  map[int][]int64
	used     bool
	warnings int
}

// readTables reads the files under tables, once the attributes are known.
func (c *compiler) readTables(parts []part) {
	for _, part := range parts {
		for _, name := range sortedKeys(part.Tables) {
			in := part.at.key("tables")
			switch at := in.keyItself(name).about("table", name); {
			case !identifier.MatchString(name) || len(name) > maxName || slices.Contains(builtIn, name):
				c.fail(at, "write a name of up to %d letters, digits and underscores that is not a built-in attribute, such as plans", maxName)
			case c.tables[name] != nil:
				c.fail(at, "the table is already declared at %s; keep one, or choose another name", c.tables[name].at.position())
			default:
				c.tables[name] = c.table(in.key(name).about("table", name), name, part.Tables[name])
			}
		}
	}
}

func (c *compiler) table(at place, name string, spec TableSpec) *table {
	t := &table{at: at, columns: map[int][]int64{}}
	if spec.File == "" || spec.Key == "" {
		c.fail(at, "a table needs a file, and the attribute that picks its row; write {file: plans.csv, key: user}")
		return t
	}
	var ok bool
	if t.slot, ok = c.attribute(at.key("key"), spec.Key); !ok {
		return t
	}
	t.secret = c.policy.Attributes[t.slot].Secret
	var text string
	if t.path, text, ok = c.readFile(at.key("file"), spec.File); !ok {
		return t
	}
	if strings.TrimSpace(text) == "" {
		c.fail(at.key("file"), "%s is empty, as if it were cut short; for a table with no rows, write its header", t.path)
		return t
	}
	keyColumn := spec.KeyColumn
	if keyColumn == "" {
		keyColumn = spec.Key
	}
	var fault *sheetError
	if t.sheet, fault = readSheet(text, keyColumn); fault != nil {
		c.errors.Add(Position{File: t.path, Line: fault.line, Column: 1}, "%s%s", at.subject, fault.message)
		return t
	}
	c.indexRows(t)

	// The version follows the file's content, not its name.
	digest := sha256.Sum256([]byte(text))
	if spec.File = hex.EncodeToString(digest[:]); c.whole.Tables == nil {
		c.whole.Tables = map[string]TableSpec{}
	}
	c.whole.Tables[name] = spec
	return t
}

var roundedKey = regexp.MustCompile(`^\d[.,]\d+E\+\d+$`)

func (c *compiler) indexRows(t *table) {
	t.rows = make(map[string]int, len(t.records))
	for i, row := range t.records {
		text := row.cell(t.keyColumn)
		key := c.policy.Attributes[t.slot].Normal(text)
		switch first, repeated := t.rows[key]; {
		case len(row.cells) > len(t.header):
			c.warnOfRow(t, row, "the row has more cells than the header, so it is left out; put a value that holds a %s in double quotes", separatorNames[t.separator])
		case isNull(text):
			c.warnOfRow(t, row, "the row has no key, so it is left out; fill it in, or remove the row")
		case !utf8.ValidString(text):
			c.warnOfRow(t, row, "the key is not UTF-8, so the row is left out; save the file as UTF-8")
		case strings.ContainsFunc(text, unicode.IsControl):
			c.warnOfRow(t, row, "the key holds a line break or another control character, so the row is left out; remove that")
		case roundedKey.MatchString(text):
			c.warnOfRow(t, row, "a spreadsheet has rounded %s, so the row is left out; export that column as text", t.quote(text, "the key"))
		case key == "":
			c.warnOfRow(t, row, "%s is not one value of %s, so the row is left out; correct it", t.quote(text, "the key"), c.policy.Attributes[t.slot].Name)
		case repeated:
			t.repeats = append(t.repeats, [2]int{first, i})
		default:
			t.rows[strings.Clone(key)] = i
		}
	}
	addOtherForms(t.rows)
	if t.slot == SlotPath && !c.policy.CaseSensitivePaths {
		t.anyCase = make(map[string]int, len(t.rows))
		for _, key := range sortedKeys(t.rows) {
			t.anyCase[normal.Lower(key)] = t.rows[key]
		}
	}
	if len(t.records) == 0 {
		c.warn(t.at.key("file"), "%s has no rows, so each rule's own limit applies", t.path)
	}
}

// column returns the numbers under a heading, by row, or nil if there is no such column.
func (c *compiler) column(at place, t *table, heading string) []int64 {
	found := columnsNamed(t.header, heading)
	switch {
	case len(found) == 0:
		c.fail(at, "%s has no column %q; %s", t.path, heading, suggest.Ask(heading, t.header, fmt.Sprintf("its columns are %.200s", quoteAll(t.header))))
		return nil
	case len(found) > 1:
		c.fail(at, "%s has %d columns named %q; rename all but one", t.path, len(found), heading)
		return nil
	case found[0] == t.keyColumn:
		c.fail(at, "%q holds the table's keys; name a column of limits", heading)
		return nil
	case t.columns[found[0]] != nil:
		return t.columns[found[0]]
	}
	cells := make([]int64, len(t.records))
	for i, row := range t.records {
		text := row.cell(found[0])
		if cells[i] = noNumber; isNull(text) || len(row.cells) > len(t.header) {
			continue
		}
		var advice string
		if cells[i], advice = cellNumber(text); cells[i] == noNumber {
			c.warnOfRow(t, row, "%s under %s is not a limit, so the rule's own applies; %s", t.quote(text, "the value"), heading, advice)
		}
	}
	var disputed []int
	for _, pair := range t.repeats {
		if first, again := t.records[pair[0]], t.records[pair[1]]; cells[pair[0]] != cells[pair[1]] {
			c.warnOfRow(t, again, "%s is on line %d too, with another %s, so the rule's own limit applies; keep one row", t.quote(again.cell(t.keyColumn), "the key"), first.line, heading)
			disputed = append(disputed, pair[0])
		}
	}
	for _, i := range disputed {
		cells[i] = noNumber
	}
	t.columns[found[0]] = cells
	return cells
}

// warnOfExcess reports the numbers of a column that a rule cannot count.
func (c *compiler) warnOfExcess(t *table, s *LimitSource, rule string) {
	for i, n := range s.cells {
		if n > s.most && n != quota.Unlimited {
			c.warnOfRow(t, t.records[i], "%s is more than the %d that rule %q can count, so its own limit applies; lower it, or write unlimited", s.name, s.most, rule)
		}
	}
}

func (c *compiler) warnOfRow(t *table, row record, format string, args ...any) {
	if t.warnings++; t.warnings <= maxTableWarnings {
		c.policy.Warnings.Add(Position{File: t.path, Line: row.line, Column: 1}, "%s%s", t.at.subject, fmt.Sprintf(format, args...))
	}
}

// warnOfTables reports what is left to say once every rule has been read.
func (c *compiler) warnOfTables() {
	for _, name := range sortedKeys(c.tables) {
		t := c.tables[name]
		if !t.used {
			c.warn(t.at, "no limit_from uses it; use it or remove it")
		}
		if more := t.warnings - maxTableWarnings; more > 0 {
			c.warn(t.at.key("file"), "%s has %d more faults; fix the first %d to see them", t.path, more, maxTableWarnings)
		}
	}
}

func (t *table) quote(text, otherwise string) string {
	if t.secret {
		return otherwise
	}
	return fmt.Sprintf("%.60q", text)
}

func quoteAll(words []string) string {
	return strings.Trim(fmt.Sprintf("%q", words), "[]")
}
