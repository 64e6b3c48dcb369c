package accesslog

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/quota"
)

const commonTime = "02/Jan/2006:15:04:05 -0700"

// layouts all have the month by name or after the year, so none can be misread. Each takes a fraction too.
var layouts = []string{
	time.RFC3339, commonTime,
	"2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07", "2006-01-02T15:04:05",
	"2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05Z07", "2006-01-02 15:04:05 Z0700", "2006-01-02 15:04:05 UTC", "2006-01-02 15:04:05",
}

// lastTime is where stores stop counting seconds in 32 bits, less the longest period.
var lastTime = time.Date(2090, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro()

// timeParser remembers the last time and layout, as a log repeats both.
type timeParser struct {
	text   string
	at     quota.Time
	whole  bool
	layout int
}

// parse also says whether the text gives whole seconds only.
func (p *timeParser) parse(text string) (at quota.Time, whole bool, err error) {
	if text != p.text {
		at, ok := p.read(text)
		if !ok {
			return 0, false, fmt.Errorf("the time %.40q is not RFC 3339, Unix time or as in 10/Oct/2026:13:55:36 +0000", text)
		}
		if at < 0 || at >= lastTime {
			return 0, false, fmt.Errorf("the time %.40q is not between 1970 and 2090", text)
		}
		p.text, p.at = text, at
		p.whole = at%1e6 == 0 && !strings.Contains(text, ".") && (len(text) <= 11 || strings.Contains(text, ":"))
	}
	return p.at, p.whole, nil
}

func (p *timeParser) read(text string) (quota.Time, bool) {
	if !strings.Contains(text, ":") {
		return unixTime(text)
	}
	for range layouts {
		if t, err := time.Parse(layouts[p.layout], text); err == nil {
			return t.UnixMicro(), true
		}
		p.layout = (p.layout + 1) % len(layouts)
	}
	return 0, false
}

// unixTime tells seconds, milliseconds, microseconds and nanoseconds apart by their size.
func unixTime(text string) (quota.Time, bool) {
	n, err := strconv.ParseFloat(text, 64)
	switch {
	case err != nil || !(n >= 0 && n < 9e18), len(text) == len("20060102") && n > 19e6 && n < 21e6: // a date, more likely
		return 0, false
	case n < 1e11:
		n *= 1e6
	case n < 1e14:
		n *= 1e3
	case n >= 1e17:
		n /= 1e3
	}
	return quota.Time(math.Round(n)), true
}
