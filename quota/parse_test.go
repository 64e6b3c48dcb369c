package quota_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/quota"
)

var spellings = map[string]string{
	"100/1m": "100/1m", "100/min": "100/1m", "100 per minute": "100/1m", "10r/s": "10/1s", "1,000/hour": "1000/1h",
	"100k/s": "100000/1s", "2B/day": "2000000000/1d", "50 rps": "50/1s", "50rpm": "50/1m", "5k qps": "5000/1s",
	"100 requests per 5 minutes": "100/5m", "3 req / 2 sec": "3/2s", "1 a day": "1/1d", "9 an hour": "9/1h",
	"1 every 1.5s": "1/1500ms", "1.5M/month": "1500000/1mo", "2 million per year": "2000000/1y", "7/quarter": "7/3mo",
	"1_000/1h30min": "1000/90m", "1'000/1h 30min": "1000/90m", "1\u202f000/2 weeks": "1000/2w", "010/010s": "10/10s",
	"1/1500\u00b5s": "1/1500us", "0/s": "0/1s", "unlimited": "unlimited", "999,999,999,999,999/10y": "999999999999999/10y",
}

var mistakes = map[string]string{
	"100/1M": "minute or month? Write 1min or 1mo", "10R/M": "minute or month", "1.000/s": "ambiguous",
	"": "not a limit", "100": "not a limit", "100/": "not a limit", "100/60": "not a period", "1/s/s": "not a period",
	"-1/s": "not an amount", "1,5/s": "not an amount", "0,500/s": "not an amount", "1e3/s": "not an amount",
	"1 thou\u017fand/s": "not an amount", "0.5/s": "lengthen the period", "1000t/s": "too large",
	"1/fortnight": `unknown unit of time "fortnight"`, "1/0s": "out of range", "1/999us": "out of range",
	"1/11y": "out of range", "1/3651d": "out of range", "1/1.5mo": "whole months", "1/1y1d": "whole months",
	"1/99999999999999999999h": "out of range", strings.Repeat("1", 200) + "/s": "too long",
}

func TestParse(t *testing.T) {
	for text, want := range spellings {
		variants := []string{text, strings.ToLower(text), "\ufeff \t" + text + "\r\n", strings.ReplaceAll(text, " ", "\u00a0 ")}
		if text != "100/1m" { // 1M is ambiguous
			variants = append(variants, strings.ToUpper(text))
		}
		for _, typed := range variants {
			if q, err := quota.Parse(typed); err != nil || q.String() != want {
				t.Errorf("%q: got %s, %v; want %s", typed, q, err, want)
			}
		}
	}
}

func TestParseNamesTheMistake(t *testing.T) {
	for text, want := range mistakes {
		if q, err := quota.Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %s, %v; want an error with %q", text, q, err, want)
		}
	}
}

// fuzzRoundTrip checks that whatever parse accepts is in range and reads back the same once written.
func fuzzRoundTrip[T comparable](f *testing.F, parse func(string) (T, error), write func(T) string, inRange func(T) bool) {
	for _, table := range []map[string]string{spellings, mistakes} {
		for text := range table {
			amount, period, _ := strings.Cut(text, "/")
			f.Add(text)
			f.Add(amount)
			f.Add(period)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		value, err := parse(text)
		if err != nil {
			return
		}
		if again, err := parse(write(value)); err != nil || again != value || !inRange(value) {
			t.Errorf("%q reads as %v, and then as %v, %v", text, value, again, err)
		}
	})
}

func FuzzParse(f *testing.F) {
	fuzzRoundTrip(f, quota.Parse, quota.Quota.String, func(q quota.Quota) bool { return q.Validate() == nil })
}

func FuzzParseAmount(f *testing.F) {
	fuzzRoundTrip(f, quota.ParseAmount, func(n int64) string { return strconv.FormatInt(n, 10) },
		func(n int64) bool { return n >= 0 && n <= quota.MaxAmount })
}

func FuzzParsePeriod(f *testing.F) {
	fuzzRoundTrip(f, quota.ParsePeriod, quota.FormatPeriod, func(d time.Duration) bool { return d > 0 && d <= quota.MaxPeriod })
}
