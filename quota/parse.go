package quota

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	maxText   = 100
	maxMonths = 120
)

var (
	limitForm    = regexp.MustCompile(`(?i)^(.+?) ?(?:r|reqs?|requests?)?(?: ?/ ?| (?:per|every|each|an?|in) )(.+)$`)
	perUnitForm  = regexp.MustCompile(`^(.+?) ?[rq]p([smhd])$`)
	amountForm   = regexp.MustCompile(`^(\d+|[1-9]\d{0,2}(?:[,_' ]\d{3})+)(?:\.(\d+))? ?(k|m|b|bn|g|t|thousand|million|billion|trillion)?$`)
	periodPart   = regexp.MustCompile(`^(\d+(?:\.\d+)?)? ?(\pL+) ?`)
	amountScales = map[string]int64{
		"": 1, "k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6,
		"b": 1e9, "bn": 1e9, "g": 1e9, "billion": 1e9, "t": 1e12, "trillion": 1e12,
	}
)

type unit struct {
	length time.Duration
	months int
	names  []string // FormatPeriod writes the first
}

var units = []unit{
	{year, 12, []string{"y", "yr", "yrs", "year", "years"}},
	{3 * month, 3, []string{"quarter", "quarters"}},
	{month, 1, []string{"mo", "mon", "mos", "month", "months"}},
	{week, 0, []string{"w", "wk", "wks", "week", "weeks"}},
	{day, 0, []string{"d", "day", "days"}},
	{time.Hour, 0, []string{"h", "hr", "hrs", "hour", "hours"}},
	{time.Minute, 0, []string{"m", "min", "mins", "minute", "minutes"}},
	{time.Second, 0, []string{"s", "sec", "secs", "second", "seconds"}},
	{time.Millisecond, 0, []string{"ms", "msec", "millisecond", "milliseconds"}},
	{time.Microsecond, 0, []string{"us", "\u00b5s", "\u03bcs", "microsecond", "microseconds"}},
}

// Parse reads a limit as people type it, in any letter case: "100/1m",
// "100/min", "100 per minute", "10r/s", "50 rps", "1,000/hour", "100k/s",
// "2B/day" or "unlimited". The result is a fixed window that opens at the first hit.
func Parse(text string) (Quota, error) {
	text, err := tidy(text)
	if err != nil {
		return Quota{}, err
	}
	if strings.EqualFold(text, "unlimited") {
		return Quota{Limit: Unlimited}, nil
	}
	parts := limitForm.FindStringSubmatch(text)
	if parts == nil {
		if parts = perUnitForm.FindStringSubmatch(strings.ToLower(text)); parts == nil {
			return Quota{}, fmt.Errorf("%q is not a limit; write an amount and a period, such as 100/1m, or unlimited", text)
		}
	}
	var q Quota
	if q.Limit, err = ParseAmount(parts[1]); err != nil {
		return Quota{}, err
	}
	if q.Period, q.Months, err = parsePeriod(parts[2]); err != nil {
		return Quota{}, err
	}
	if err := q.Validate(); err != nil {
		return Quota{}, err
	}
	return q, nil
}

// MustParse is Parse for a constant; it panics on an error.
func MustParse(text string) Quota {
	q, err := Parse(text)
	if err != nil {
		panic("quota: " + err.Error())
	}
	return q
}

// ParseAmount reads a whole number from 0 to MaxAmount: "1500", "1,500" or "1.5k".
func ParseAmount(text string) (int64, error) {
	text, err := tidy(text)
	if err != nil {
		return 0, err
	}
	parts := amountForm.FindStringSubmatch(strings.ToLower(text))
	if parts == nil {
		return 0, fmt.Errorf("%q is not an amount; write a whole number that is not negative, such as 1500, 1,500 or 1.5k", text)
	}
	whole, fraction, scale := parts[1], parts[2], amountScales[parts[3]]
	if scale == 1 && len(fraction) == 3 {
		return 0, fmt.Errorf("%q is ambiguous: the point may mark thousands or a fraction; write the number without it", text)
	}
	digits := strings.NewReplacer(",", "", "_", "", "'", "", " ", "").Replace(whole)
	n := scaled(digits+"."+fraction+"0", scale)
	switch {
	case !n.IsInt():
		return 0, fmt.Errorf("%q is not a whole number; for a slow rate lengthen the period, as in 1/2s", text)
	case !n.Num().IsInt64() || n.Num().Int64() > MaxAmount:
		return 0, fmt.Errorf("%q is too large to count exactly; the most is %d", text, int64(MaxAmount))
	}
	return n.Num().Int64(), nil
}

// ParsePeriod reads a length of time up to MaxPeriod: "30s", "1h30m", "2 weeks" or "day".
func ParsePeriod(text string) (time.Duration, error) {
	text, err := tidy(text)
	if err != nil {
		return 0, err
	}
	period, _, err := parsePeriod(text)
	return period, err
}

func parsePeriod(text string) (period time.Duration, months int, err error) {
	total := new(big.Rat) // microseconds
	for rest, first := text, true; rest != "" || first; first = false {
		parts := periodPart.FindStringSubmatch(rest)
		if parts == nil || parts[1] == "" && parts[0] != text {
			return 0, 0, fmt.Errorf("%q is not a period; write a number and a unit, such as 30s, 1m, 1h or 1d", text)
		}
		rest = rest[len(parts[0]):]
		count := cmp.Or(parts[1], "1")
		if parts[2] == "M" {
			return 0, 0, fmt.Errorf("%q is ambiguous: minute or month? Write %smin or %[2]smo", text, count)
		}
		u, ok := unitNamed(strings.ToLower(parts[2]))
		if !ok {
			return 0, 0, fmt.Errorf("unknown unit of time %q; write ms, s, min, hour, day, week, month or year", parts[2])
		}
		if u.months > 0 {
			n, err := strconv.Atoi(count)
			if err != nil || parts[0] != text || n < 1 || n > maxMonths/u.months {
				return 0, 0, fmt.Errorf("period %q is out of range; write whole months or years, up to 10 years, or days", text)
			}
			return nominalLength(n * u.months), n * u.months, nil
		}
		total.Add(total, scaled(count, u.length.Microseconds()))
	}
	us := total.Num()
	if !total.IsInt() || !us.IsInt64() || us.Sign() == 0 || us.Int64() > MaxPeriod.Microseconds() {
		return 0, 0, fmt.Errorf("period %q is out of range; write 1ms to 10 years, in whole microseconds", text)
	}
	return micros(us.Int64()), 0, nil
}

func nominalLength(months int) time.Duration {
	return time.Duration(months/12)*year + time.Duration(months%12)*month
}

// FormatPeriod writes d in the largest unit up to a week that divides it.
func FormatPeriod(d time.Duration) string {
	for _, u := range units {
		if u.months == 0 && d != 0 && d%u.length == 0 {
			return fmt.Sprintf("%d%s", d/u.length, u.names[0])
		}
	}
	return d.String()
}

func unitNamed(name string) (unit, bool) {
	for _, u := range units {
		if slices.Contains(u.names, name) {
			return u, true
		}
	}
	return unit{}, false
}

// scaled multiplies a decimal that one of the patterns above has matched.
func scaled(decimal string, by int64) *big.Rat {
	n, _ := new(big.Rat).SetString(decimal)
	return n.Mul(n, big.NewRat(by, 1))
}

// tidy drops a byte order mark and folds every run of white space, no-break spaces too, to one space.
func tidy(text string) (string, error) {
	if len(text) > maxText {
		return "", errors.New("the text is too long for a limit; write one such as 100/1m")
	}
	return strings.Join(strings.Fields(strings.TrimPrefix(text, "\ufeff")), " "), nil
}
