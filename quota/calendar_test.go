package quota_test

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/weir/weir/quota"
)

func zone(t *testing.T, name string) *time.Location {
	t.Helper()
	loc, err := time.LoadLocation(name)
	if err != nil {
		t.Fatal(err)
	}
	return loc
}

func TestCalendarWindowEnds(t *testing.T) {
	for _, test := range []struct{ period, zone, now, end string }{
		{"month", "UTC", "2027-01-31T23:59:59.999999Z", "2027-02-01T00:00:00Z"},
		{"month", "UTC", "2027-02-01T00:00:00Z", "2027-03-01T00:00:00Z"},
		{"day", "UTC", "2028-02-28T12:00:00Z", "2028-02-29T00:00:00Z"},
		{"day", "UTC", "2100-02-28T12:00:00Z", "2100-03-01T00:00:00Z"},
		{"year", "UTC", "2028-02-29T12:00:00Z", "2029-01-01T00:00:00Z"},
		{"quarter", "Asia/Kathmandu", "2027-11-30T12:00:00Z", "2028-01-01T00:00:00+05:45"},
		{"week", "UTC", "2027-01-03T23:00:00Z", "2027-01-04T00:00:00Z"},
		{"week", "Pacific/Kiritimati", "2027-01-03T23:00:00Z", "2027-01-11T00:00:00+14:00"},
		{"day", "America/New_York", "2024-03-10T00:00:00-05:00", "2024-03-11T00:00:00-04:00"},  // 23 hours
		{"day", "America/Sao_Paulo", "2018-11-03T12:00:00-03:00", "2018-11-04T01:00:00-02:00"}, // no midnight
		{"day", "America/Havana", "2024-11-02T12:00:00-04:00", "2024-11-03T00:00:00-04:00"},    // two midnights
		{"day", "Pacific/Apia", "2011-12-29T12:00:00-10:00", "2011-12-31T00:00:00+14:00"},      // no 30 December
	} {
		q := limit("1/"+test.period, quota.FixedWindow, quota.Calendar)
		q.Zone = zone(t, test.zone)
		now, err := time.Parse(time.RFC3339, test.now)
		if err != nil || q.Validate() != nil {
			t.Fatal(err, q.Validate())
		}
		if got := time.UnixMicro(q.WindowEnd(now.UnixMicro())).In(q.Zone).Format(time.RFC3339); got != test.end {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

// A window ends when the wall clock first shows a later day, week or month.
func TestCalendarAroundEveryClockChange(t *testing.T) {
	const tick = 15 * time.Minute
	number := map[string]func(time.Time) int{
		"day":   func(t time.Time) int { return t.Year()*1000 + t.YearDay() },
		"week":  func(t time.Time) int { year, week := t.ISOWeek(); return year*100 + week },
		"month": func(t time.Time) int { return t.Year()*100 + int(t.Month()) },
	}
	for _, name := range []string{
		"America/Havana", "America/Sao_Paulo", "America/Santiago", "America/Asuncion", "America/St_Johns", "America/Nuuk",
		"Asia/Beirut", "Asia/Tehran", "Asia/Pyongyang", "Africa/Cairo", "Atlantic/Azores", "Antarctica/Casey",
		"Australia/Lord_Howe", "Pacific/Apia", "Pacific/Chatham",
	} {
		loc, changes := zone(t, name), 0
		for _, change := time.Date(2005, 1, 1, 0, 0, 0, 0, loc).ZoneBounds(); !change.IsZero() && change.Year() < 2026; _, change = change.ZoneBounds() {
			changes++
			for period, of := range number {
				q := limit("1/"+period, quota.FixedWindow, quota.Calendar)
				q.Zone = loc
				var end time.Time
				for now := change.Truncate(tick).Add(-26 * time.Hour); now.Before(change.Add(26 * time.Hour)); now = now.Add(tick) {
					if !end.After(now) || of(now) != of(now.Add(-tick)) {
						for end = now; of(end) <= of(now); {
							end = end.Add(tick)
						}
					}
					if got := time.UnixMicro(q.WindowEnd(now.UnixMicro())).In(loc); !got.Equal(end) {
						t.Fatalf("%s: the %s of %s ends at %s, want %s", name, period, now, got, end)
					}
				}
			}
		}
		if changes == 0 {
			t.Errorf("%s has no clock changes", name)
		}
	}
}
