package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir"
)

var (
	seatsCapacity    = gauge("seats_capacity", "The total of seats, fixed or adaptive.")
	seatsLimit       = gauge("seats_limit", "A level's own seats.", "level")
	seatsInFlight    = gauge("seats_in_flight", "Seats that a level holds, borrowed ones included.", "level")
	seatsQueued      = gauge("seats_queued", "Requests that wait for a seat.", "level")
	seatsFlows       = gauge("seats_flows", "Flows that have requests running or waiting.", "level")
	seatsOverloaded  = gauge("seats_overloaded", "1 while a level refuses stale waiters, else 0.", "level")
	seatsRefused     = counter("seats_refused", "Requests that got no seat.", "level", "cause")
	seatsWouldRefuse = counter("seats_would_refuse", "Requests that would have got no seat, but for shadow.", "level", "cause")
	seatsShadow      = gauge("seats_shadow", "1 while seats are in shadow, and their other series tell what would be happening, else 0.")
	seatsWait        = prometheus.NewDesc("weir_seats_wait_seconds", "How long the requests that got a seat had waited.", []string{"level"}, nil)
)

func (s scrape) seats(stats *weir.SeatStats) {
	if stats == nil {
		return
	}
	s.add(seatsCapacity, float64(stats.Total))
	s.flag(seatsShadow, stats.Shadow)
	for _, l := range stats.Levels {
		s.add(seatsLimit, float64(l.Limit), l.Name)
		s.add(seatsInFlight, float64(l.InFlight), l.Name)
		s.add(seatsQueued, float64(l.Queued), l.Name)
		s.add(seatsFlows, float64(l.Flows), l.Name)
		s.flag(seatsOverloaded, l.Overloaded, l.Name)
		s.count(conditionErrors, stats.Errors[l.Name], "level", l.Name)
		for cause, n := range l.Refused {
			s.count(seatsRefused, n, l.Name, cause.String())
			s.count(seatsWouldRefuse, l.WouldRefuse[cause], l.Name, cause.String())
		}
		buckets := map[float64]uint64{}
		for bound, n := range l.WaitedUpTo {
			buckets[bound.Seconds()] = n
		}
		s <- prometheus.MustNewConstHistogram(seatsWait, l.Admitted, l.Waited.Seconds(), buckets, l.Name)
	}
}
