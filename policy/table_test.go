package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/weir/weir/quota"
)

const plansPolicy = `
attributes: {api_key: {lower: true}}
tables: {plans: {file: plans.csv, key: api_key}}
rules: {name: r, by: api_key, limit: 10/1m, limit_from: {table: plans, column: per_minute}}
`

// withTable parses a policy beside a plans.csv.
func withTable(t testing.TB, policy, csv string) (*Policy, error) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "plans.csv"), []byte(csv), 0o600); err != nil {
		t.Fatal(err)
	}
	return Parse(filepath.Join(dir, "p.yaml"), []byte(policy))
}

func mustTable(t testing.TB, policy, csv string) *Policy {
	t.Helper()
	p, err := withTable(t, policy, csv)
	if err != nil {
		t.Fatalf("%q: %v", csv, err)
	}
	return p
}

func TestTableAsExported(t *testing.T) {
	const clean = "name,api_key,per_minute\nAnn,k1,1000\nBob,k2,unlimited\nCy,k3,\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, ",", "\t"))
	for name, csv := range map[string]string{
		"clean":      clean,
		"bom, crlf":  "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"utf-16":     utf16,
		"semicolons": "sep=;\nname, in full;API Key;Per-Minute;;\nAnn, A;K1;1.000,00;;\n;;;;\nBob;k2;Unlimited\nCy;k3;NULL",
		"quotes":     `"api_key", "per_minute", note` + "\n" + `"k1", "1,000", "a ""b""` + "\n" + `c"` + "\n\n k2 , unlimited\nk3\n",
		"title":      "Plans for 5\" disks\n\n" + clean + "# the end\n",
		"tabs":       "name\tapi_key\tper_minute\n\tk1\t1000.0\n\tk2\tunlimited\n\tk3\t\\N\n",
		"joined":     clean + "\ufeff" + clean,
	} {
		p := mustTable(t, plansPolicy, csv)
		got := []int64{lookUp(p, "api_key", "k1"), lookUp(p, "api_key", "k2"), lookUp(p, "api_key", "k3"), lookUp(p, "api_key", "k4"), lookUp(p, "api_key", "")}
		if !slices.Equal(got, []int64{1000, quota.Unlimited, noNumber, noNumber, noNumber}) || len(p.Warnings) > 0 {
			t.Errorf("%s: %v\n%v", name, got, p.Warnings)
		}
	}
}

func TestCellNumber(t *testing.T) {
	for text, want := range map[string]int64{
		"1,500": 1500, "1\u202f500": 1500, "1'500": 1500, "1.5k": 1500, "1,500.00": 1500, "1500.000": 1500, "1500,0": 1500,
		"1.500.000": 1_500_000, "1e+05": 100_000, "5.000E+03": 5000, "0": 0, "0.000": 0,
		"1.500": noNumber, "1,5": noNumber, "-1": noNumber, "1.23457E+11": noNumber, "9e99": noNumber, "100/1m": noNumber, "#N/A": noNumber,
	} {
		if got, advice := cellNumber(text); got != want || (advice != "") != (want == noNumber) {
			t.Errorf("%q gives %d (%s), want %d", text, got, advice, want)
		}
	}
}

func TestTableFaults(t *testing.T) {
	const header = "api_key,per_minute\n"
	secret := strings.Replace(plansPolicy, "lower", "secret", 1)
	for _, c := range []struct {
		csv, want string
		fatal     bool
	}{
		{header + "\nsk1,lots", `plans.csv:3:1: table "plans": "lots" under per_minute is not a limit`, false},
		{header + "sk2,sk1", `"sk1" under per_minute`, false},
		{header + "sk1,1,000", "plans.csv:2:1: table \"plans\": the row has more cells than the header", false},
		{header + "sk1,5\nsk1,6\nsk1,5", `plans.csv:3:1: table "plans": "sk1" is on line 2 too`, false},
		{header + ",5", "the row has no key", false},
		{header + "sk1\xe9,5", "not UTF-8", false},
		{header + "1.23457E+15,5", "a spreadsheet has rounded", false},
		{header, "has no rows", false},
		{header + strings.Repeat(",1\n", 500), "490 more faults", false},
		{"\n", "is empty", true},
		{"sk1,5\nsk2,6", `no header has a column "api_key"`, true},
		{"api_key,per_minte\nsk1,5", `did you mean "per_minte"?`, true},
		{"api_key,per minute,PerMinute\nsk1,5,6", "2 columns named", true},
		{header + "a,1\n\"sk1,5\nb,6\n", "plans.csv:3:1: table \"plans\": a double quote", true},
	} {
		p, err := withTable(t, plansPolicy, c.csv)
		if (err != nil) != c.fatal {
			t.Fatalf("%q: %v", c.csv, err)
		} else if err == nil {
			if err = p.Warnings; lookUp(p, "api_key", "sk1") != noNumber {
				t.Errorf("%q does not fall back", c.csv)
			}
		}
		if !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q:\n got: %v\nwant: %s", c.csv, err, c.want)
		}
		if p, err = withTable(t, secret, c.csv); err == nil {
			err = p.Warnings
		}
		if strings.Contains(err.Error(), "sk1") {
			t.Errorf("a secret is shown: %v", err)
		}
	}
}

func TestTableCellPastWhatTheRuleCounts(t *testing.T) {
	p := mustTable(t, strings.Replace(plansPolicy, "limit: 10/1m", "concurrency: 1", 1), "api_key,per_minute\nk,100001")
	if lookUp(p, "api_key", "k") != noNumber || !strings.Contains(p.Warnings.Error(), "plans.csv:2:1") {
		t.Errorf("warnings: %v", p.Warnings)
	}
}

func TestTableKeyedByWhatAClientChooses(t *testing.T) {
	const csv = "api_key,per_minute\nk,5"
	chosen := strings.Replace(plansPolicy, "lower: true", "header: X-Key", 1)
	mustTable(t, chosen, csv)
	if _, err := withTable(t, strings.Replace(chosen, "by: api_key", "by: ip", 1), csv); err == nil || !strings.Contains(err.Error(), "choose its row") {
		t.Errorf("a client can take another's limit on its own tally: %v", err)
	}
}

func TestTableKeyedByBuiltIn(t *testing.T) {
	for attribute, c := range map[string]struct{ written, seen string }{
		"ip": {"2001:DB8:0::1", "2001:db8::1"}, "host": {"Example.COM.", "example.com"}, "path": {"/a//b/", "/a/b"}, "method": {"post", "POST"},
	} {
		p := mustTable(t, strings.Replace(plansPolicy, "key: api_key", "key_column: k, key: "+attribute, 1), "k,per_minute\n"+c.written+",5")
		if got := lookUp(p, attribute, c.seen); got != 5 {
			t.Errorf("%s %s gives %d", attribute, c.seen, got)
		}
	}
}

func TestTableIsPartOfTheVersion(t *testing.T) {
	a, same, other := mustTable(t, plansPolicy, "api_key,per_minute\nk,5\n"), mustTable(t, plansPolicy, "api_key,per_minute\r\nk,5\r\n"), mustTable(t, plansPolicy, "api_key,per_minute\nk,6\n")
	if a.Version != same.Version || a.Version == other.Version || len(a.Linked) != 1 || filepath.Base(a.Linked[0]) != "plans.csv" {
		t.Errorf("versions %s, %s, %s; linked %v", a.Version, same.Version, other.Version, a.Linked)
	}
}

func BenchmarkTable(b *testing.B) {
	for _, rows := range []int{100, 100_000} {
		var csv strings.Builder
		csv.WriteString("api_key,per_minute\n")
		keys := make([]string, rows)
		for i := range keys {
			keys[i] = fmt.Sprintf("key-%016x", i)
			fmt.Fprintf(&csv, "%s,%d\n", keys[i], i)
		}
		b.Run(fmt.Sprint("load/", rows), func(b *testing.B) {
			for b.Loop() {
				mustTable(b, plansPolicy, csv.String())
			}
		})
		b.Run(fmt.Sprint("lookup/", rows), func(b *testing.B) {
			p := mustTable(b, plansPolicy, csv.String())
			values, slot, i := make([]string, len(p.Attributes)), p.Slots["api_key"], 0
			b.ReportAllocs()
			for b.Loop() {
				i = (i + 7919) % rows
				values[slot] = keys[i]
				if n, _ := p.Rules[0].LimitFrom[0].Limit(values); n != int64(i) {
					b.Fatalf("row %d has %d", i, n)
				}
			}
		})
	}
}
