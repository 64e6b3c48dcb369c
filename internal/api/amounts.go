package api

import (
	"math"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/weir/weir"
	"github.com/weir/weir/quota"
)

// costs reads a number of requests, or an amount for each unit.
func (r *reader) costs(list *[]weir.Cost) error {
	add := func(unit string) error {
		amount, err := r.whole("cost", quota.MaxAmount)
		*list = append(*list, weir.Cost{Unit: unit, Amount: amount})
		return err
	}
	if r.json.PeekKind() != jsontext.KindBeginObject {
		return add("")
	}
	return r.object(nil, func(unit string) error {
		switch {
		case unit == "":
			return r.wrong("needs the name of a unit")
		case len(*list) == weir.MaxAttributes:
			return r.wrong("is past the limit of %d units", weir.MaxAttributes)
		}
		return add(unit)
	})
}

// whole reads a number from 0 to most. Errors call it what.
func (r *reader) whole(what string, most int64) (int64, error) {
	text, err := r.literal(jsontext.KindNumber, "a number")
	if err != nil {
		return 0, err
	}
	// Many languages write 900 as 900.0 or 9e2. Every amount is exact as a float,
	// and the only error, an overflow, comes with an infinity.
	n, _ := strconv.ParseFloat(text, 64)
	switch {
	case n < 0:
		return 0, r.wrong("must not be negative")
	case n > float64(most):
		return 0, r.wrong("is too large; the largest %s is %d", what, most)
	case n != math.Trunc(n) && what == "cost":
		return 0, r.wrong("must be a whole number; count in a smaller unit")
	case n != math.Trunc(n):
		return 0, r.wrong("must be a whole number")
	}
	return int64(n), nil
}
