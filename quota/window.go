package quota

import "time"

// WindowEnd is the end of the window that a first charge at now falls in.
func (q *Quota) WindowEnd(now Time) Time {
	switch q.Align {
	case FirstHit:
		return now + q.period()
	case Clock:
		return now - now%q.period() + q.period()
	default:
		return q.calendarEnd(time.UnixMicro(now).In(q.zone())).UnixMicro()
	}
}

func (q *Quota) zone() *time.Location {
	if q.Zone == nil {
		return time.UTC
	}
	return q.Zone
}

func (q *Quota) calendarEnd(now time.Time) time.Time {
	y, m, d := now.Date()
	switch {
	case q.Months > 0:
		m, d = m+time.Month(q.Months-int(m-1)%q.Months), 1
	case q.Period == week:
		d += 7 - int(now.Weekday()+6)%7
	default:
		d++
	}
	return firstInstant(time.Date(y, m, d, 0, 0, 0, 0, time.UTC), now)
}

// firstInstant is the first moment after now at which clocks in now's zone show
// wall or later. time.Date will not do where a clock change skips or repeats midnight.
func firstInstant(wall, now time.Time) time.Time {
	offset := func(t time.Time) time.Duration {
		_, seconds := t.In(now.Location()).Zone()
		return time.Duration(seconds) * time.Second
	}
	before, after := offset(wall.Add(-day)), offset(wall.Add(day))
	early := wall.Add(-max(before, after))
	if early.After(now) && !early.Add(offset(early)).Before(wall) {
		return early
	}
	return wall.Add(-min(before, after))
}

// slideTime is when a sliding window's count first falls to room.
func (q *Quota) slideTime(s State, room int64) Time {
	end, fading := s.Time, s.Part
	if s.Used > room {
		end, fading = end+q.period(), s.Used
	} else {
		room -= s.Used
	}
	// The most time left at which fading*left/period still rounds down to room.
	left, _ := mulDiv(room, q.period(), q.period()-1, fading)
	return end - left
}
