package seatsim

import (
	"fmt"
	"time"
)

// Server is Workers that each take a request for Mean on average.
type Server struct {
	Workers int
	Mean    time.Duration
	Work    Work
	// Shape names Work.
	Shape string
}

func (s Server) String() string { return fmt.Sprintf("%d workers, %s %v", s.Workers, s.Shape, s.Mean) }

// Under is s with one tenant at a steady load.
func (s Server) Under(load float64, warmup, length time.Duration) Scenario {
	return Scenario{Server: s, Tenants: []Tenant{{Load: load}}, Warmup: warmup, Length: length}
}

// Steps is s at three times its capacity, with half its workers away from one time until another.
func (s Server) Steps(halve, double, end time.Duration) Scenario {
	scenario := s.Under(3, 0, end)
	scenario.Changes = []Change{{At: halve, Workers: s.Workers / 2}, {At: double, Workers: s.Workers}}
	return scenario
}
