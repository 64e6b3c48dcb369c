package policy

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/cond"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/seats"
)

// SeatsSpec bounds the requests that one process runs at once.
type SeatsSpec struct {
	Total     string      `yaml:"total,short" doc:"How many requests run at once in each process: a number, or adaptive."`
	Mode      string      `yaml:"mode" doc:"In shadow no request waits or is refused, and the metrics tell what would have happened. Default: enforce."`
	Algorithm string      `yaml:"algorithm" doc:"How an adaptive total is found. Default: knee."`
	Min       string      `yaml:"min" doc:"The least that an adaptive total can be."`
	Initial   string      `yaml:"initial" doc:"Where an adaptive total starts."`
	Max       string      `yaml:"max" doc:"The most that an adaptive total can be."`
	By        []string    `yaml:"by" doc:"The attributes that tell flows apart, in levels that name none. Default: ip."`
	Levels    []LevelSpec `yaml:"levels" doc:"Classes of requests. The first that matches wins, and the last takes the rest. Default: one."`
}

// LevelSpec is an entry of levels.
type LevelSpec struct {
	Name        string   `yaml:"name" doc:"Shown in metrics, logs and replies."`
	Description string   `yaml:"description,nullable" doc:"A note for people."`
	When        string   `yaml:"when" doc:"The CEL condition that picks the requests. The last level has none."`
	Exempt      bool     `yaml:"exempt" doc:"Start these requests at once, outside the total."`
	Shares      string   `yaml:"shares" doc:"The level's part of the total, in proportion to all levels' shares. Default: 1."`
	Lendable    string   `yaml:"lendable" doc:"The percentage of its seats that others may use while it does not. Default: 0."`
	Borrowing   string   `yaml:"borrowing" doc:"The most that it borrows, as a percentage of its own seats. Default: unlimited."`
	By          []string `yaml:"by" doc:"The attributes that tell its flows apart. Flows get equal numbers of seats."`
	Width       string   `yaml:"width" doc:"The seats that a request takes: a number or a CEL expression. Default: 1."`
	Queue       string   `yaml:"queue" doc:"The most requests that wait, over all flows. Default: 1000."`
	MaxWait     string   `yaml:"max_wait" doc:"The longest that a request waits. Default: 2s."`
	Status      string   `yaml:"status" doc:"The HTTP status of a refusal: 503 (the default) or 429."`
}

// Seats is the limiter's configuration, and how requests are sorted into its levels.
type Seats struct {
	Config seats.Config
	// Levels runs parallel to the Config's. The last has no When, and is not exempt.
	Levels []*Level
}

// Level says which requests are in a level of seats, and what they ask of it.
type Level struct {
	Name     string
	Position Position
	When     *cond.Expr
	Exempt   bool
	// By holds the slots of the attributes that name a flow. The address stands in for an empty one.
	By     []int
	Width  *cond.Expr // nil is one seat
	Status int
}

const seatsAlgorithm = "seats.algorithm"

func (c *compiler) seats(parts []part) {
	var first place
	for _, part := range parts {
		switch {
		case part.Seats == nil:
		case c.whole.Seats != nil:
			c.fail(part.at.keyItself("seats"), "seats is already set at %s; keep it in one file", first.position())
		default:
			first, c.whole.Seats = part.at.keyItself("seats"), part.Seats
			c.policy.Seats = &Seats{Config: c.total(part.at.key("seats"), part.Seats)}
			c.levels(part.at.key("seats"), part.Seats)
			c.seatsMode(part.at.key("seats").key("mode"), part.Seats.Mode)
		}
	}
}

func (c *compiler) seatsMode(at place, word string) {
	switch Mode(c.choose(at, "mode", word)) {
	case Shadow:
		c.policy.Seats.Config.Shadow = true
	case Off:
		c.policy.Seats = nil
		c.warn(at, "seats are off, so they neither count nor refuse; use shadow to watch them, or remove them")
	}
}

func (c *compiler) total(at place, spec *SeatsSpec) seats.Config {
	if !strings.EqualFold(strings.TrimSpace(spec.Total), "adaptive") {
		total, err := quota.ParseAmount(spec.Total)
		if err != nil || total < 1 || total > seats.MaxSeats {
			c.fail(at.short("total"), "seats needs a total: how many requests run at once, from 1 to %d, or adaptive", seats.MaxSeats)
		} else if given(spec.Algorithm, spec.Min, spec.Initial, spec.Max) > 0 {
			c.fail(at.key("total"), "a fixed total has no algorithm, min, initial or max; remove those, or write \"total: adaptive\"")
		}
		return seats.Config{Total: int(total)}
	}
	a := seats.Adaptive{Algorithm: seats.Algorithm(c.choose(at.key("algorithm"), seatsAlgorithm, spec.Algorithm))}
	a.Min = c.number(at, "min", spec.Min, 1, seats.MaxSeats)
	a.Max = c.number(at, "max", spec.Max, max(a.Min, 1), seats.MaxSeats)
	a.Initial = c.number(at, "initial", spec.Initial, max(a.Min, 1), cmp.Or(a.Max, seats.MaxSeats))
	return seats.Config{Adaptive: a}
}

// number reads a whole number. It returns 0 if there is none, and seats.None for a 0.
func (c *compiler) number(in place, key, text string, least, most int) int {
	if text == "" {
		return 0
	}
	n, err := quota.ParseAmount(text)
	if err != nil || n < int64(least) || n > int64(most) {
		c.fail(in.key(key), "%s cannot be %.60q; write a whole number from %d to %d", key, text, least, most)
		return 0
	}
	return cmp.Or(int(n), seats.None)
}

// percent is number for a percentage, whose sign is optional.
func (c *compiler) percent(in place, key, text string, most int) int {
	if bare := strings.TrimRight(text, " %"); bare != "" {
		text = bare
	}
	return c.number(in, key, text, 0, most)
}

func (c *compiler) levels(in place, spec *SeatsSpec) {
	s, by := c.policy.Seats, c.flows(in, spec.By, []int{SlotIP})
	if len(spec.Levels) == 0 {
		s.Levels = []*Level{{Name: "seats", Position: in.position(), By: by, Status: http.StatusServiceUnavailable}}
		s.Config.Levels = []seats.Level{{Name: "seats"}}
		return
	}
	if len(spec.Levels) > seats.MaxLevels {
		c.fail(in.keyItself("levels"), "there are %d levels; the most is %d", len(spec.Levels), seats.MaxLevels)
		return
	}
	limited := 0
	for i, l := range spec.Levels {
		at := in.key("levels").index(i).about("level", l.Name)
		c.name(at, l.Name)
		switch last, conditional := i == len(spec.Levels)-1, l.When != "" || at.has("when"); {
		case last && (conditional || l.Exempt):
			c.fail(at, "the last level takes all other requests, so it has no when and is not exempt; add one below, such as \"- name: other\"")
		case !last && !conditional:
			c.fail(at, "there is no when, so no request would reach the levels below; add a condition, or move it to the end")
		}
		level := &Level{Name: l.Name, Position: at.position(), When: c.condition(at, "when", l.When), Exempt: l.Exempt}
		config := seats.Level{Name: l.Name, Exempt: true}
		if l.Exempt {
			c.requireTrust(at.key("when"), level.When.Reads(), "skip the queue")
			if given(l.Shares, l.Lendable, l.Borrowing, l.Width, l.Queue, l.MaxWait, l.Status)+len(l.By) > 0 {
				c.fail(at.key("exempt"), "an exempt level never waits and takes no seat, so it has only a name and a when; remove the other keys")
			}
		} else {
			limited++
			c.warnOfTrust(at.key("when"), level.When.Reads(), "choose its level")
			level.By, level.Width, level.Status = c.flows(at, l.By, by), c.width(at, l.Width), c.refusalStatus(at, l.Status)
			config = c.levelConfig(at, l)
		}
		s.Levels, s.Config.Levels = append(s.Levels, level), append(s.Config.Levels, config)
	}
	if total := s.Config.Total; total > 0 && total < limited {
		c.warn(in.key("total"), "there are fewer seats than levels, so no level has one of its own; raise the total")
	}
}

func (c *compiler) levelConfig(at place, l LevelSpec) seats.Level {
	config := seats.Level{
		Name:     l.Name,
		Shares:   c.number(at, "shares", l.Shares, 1, seats.MaxSeats),
		Lendable: max(c.percent(at, "lendable", l.Lendable, 100), 0),
		Queue:    c.number(at, "queue", l.Queue, 0, seats.MaxSeats),
		MaxWait:  c.duration(at, "max_wait", l.MaxWait, seats.DefaultMaxWait, time.Millisecond, time.Hour),
	}
	if !strings.EqualFold(strings.TrimSpace(l.Borrowing), "unlimited") {
		config.Borrowing = c.percent(at, "borrowing", l.Borrowing, seats.MaxSeats)
	}
	if config.Queue == seats.None && l.MaxWait != "" {
		c.fail(at.keyItself("max_wait"), "with queue: 0 nothing waits; remove max_wait, or allow a queue")
	}
	return config
}

// flows reads by. An empty list, unlike none, makes one flow of everybody.
func (c *compiler) flows(in place, names []string, byDefault []int) []int {
	if names == nil {
		return byDefault
	}
	slots := c.slots(in, "by", names)
	c.warnOfTrust(in.key("by"), slots, "pass for many flows by changing it")
	return slots
}

func (c *compiler) width(in place, source string) *cond.Expr {
	if source == "" {
		return nil
	}
	if _, err := strconv.ParseFloat(source, 64); err == nil {
		source = strconv.Itoa(c.number(in, "width", source, 1, seats.MaxSeats))
	}
	at := in.key("width")
	expr, faults := c.policy.Env.CompileInt(source)
	if len(faults) > 0 {
		c.conditionErrors(at, source, faults)
		return nil
	}
	c.warnOfLiterals(at, expr)
	c.warnOfTrust(at, expr.Reads(), "choose its own width")
	return expr
}

func (c *compiler) refusalStatus(in place, text string) int {
	switch strings.TrimSpace(text) {
	case "429":
		return http.StatusTooManyRequests
	case "", "503":
	default:
		c.fail(in.key("status"), "status cannot be %.60q; write 503 or 429", text)
	}
	return http.StatusServiceUnavailable
}
