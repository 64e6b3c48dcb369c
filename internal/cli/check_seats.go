package cli

import (
	"fmt"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/seats"
)

// seatsReport gives each level's seats under a fixed total, or under the one that an adaptive total starts at.
type seatsReport struct {
	Total     int           `json:"total"`
	Shadow    bool          `json:"shadow,omitempty"`
	Algorithm string        `json:"algorithm,omitempty"`
	Levels    []levelReport `json:"levels"`
}

type levelReport struct {
	Name     string `json:"name"`
	Exempt   bool   `json:"exempt,omitempty"`
	Own      int    `json:"own"`
	Reserved int    `json:"reserved"`
	Max      int    `json:"max"`
}

func describeSeats(s *policy.Seats) (*seatsReport, error) {
	if s == nil {
		return nil, nil
	}
	limiter, err := seats.New(s.Config)
	if err != nil {
		return nil, err
	}
	stats := limiter.Stats()
	r := &seatsReport{Total: stats.Total, Shadow: stats.Shadow}
	if stats.Adaptive {
		r.Algorithm = s.Config.Adaptive.Algorithm.String()
	}
	for _, l := range stats.Levels {
		r.Levels = append(r.Levels, levelReport{l.Name, l.Exempt, l.Limit, l.Reserved, l.Max})
	}
	return r, nil
}

func (r *seatsReport) print(p *page) {
	if r == nil {
		return
	}
	var rows [][]string
	for _, l := range r.Levels {
		if l.Exempt {
			rows = append(rows, []string{l.Name, "exempt", "-", "-"})
		} else {
			rows = append(rows, []string{l.Name, fmt.Sprint(l.Own), fmt.Sprint(l.Reserved), fmt.Sprint(l.Max)})
		}
	}
	p.table("LEVEL\tOWN SEATS\tNEVER LENT\tAT MOST", rows)
	total := plural(r.Total, "seat")
	if r.Algorithm != "" {
		total += " at first (adaptive, " + r.Algorithm + ")"
	}
	if r.Shadow {
		total += ", in shadow,"
	}
	p.line("%s in each process of weir proxy, the middleware or the interceptors; other doors take none", total)
}
