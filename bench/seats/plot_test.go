package seats

import (
	"bytes"
	"fmt"
	"time"

	sim "github.com/weir/weir/internal/seatsim"
)

type panel struct {
	title  string
	result *sim.Result
}

// draw plots each limit over the band from the server's workers to twice as many.
func draw(panels []panel, length time.Duration) []byte {
	const left, width, height, pitch, top, step = 44, 700, 100, 132, 200, 250 * ms
	var b bytes.Buffer
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12" fill="#333">`+"\n",
		left+width+24, pitch*len(panels)+50)
	fmt.Fprintf(&b, `<rect width="100%%" height="100%%" fill="#fff"/><text x="%d" y="18">`+
		"The limit at three times the capacity. Below the band workers idle; above it latency has more than doubled.</text>\n", left)
	x := func(at time.Duration) float64 { return left + width*float64(at)/float64(length) }
	for i, p := range panels {
		bottom := float64(pitch*(i+1) + 18)
		y := func(seats float64) float64 { return bottom - height*min(seats, top)/top }
		var limit, low, high string
		for at := time.Duration(0); at < length; at += step {
			m := p.result.Between(at, at+step)
			limit += fmt.Sprintf("%.0f,%.0f ", x(at), y(m.Limit))
			if at%phase == 0 {
				workers := p.result.Between(at+step, at+phase).Workers
				low += fmt.Sprintf("%.0f,%.0f %.0f,%.0[2]f ", x(at), y(workers), x(at+phase))
				high = fmt.Sprintf("%.0f,%.0f %.0f,%.0[2]f ", x(at+phase), y(2*workers), x(at)) + high
			}
		}
		fmt.Fprintf(&b, `<text x="%d" y="%.0f" font-weight="bold">%s</text><polygon points="%s" fill="#d5ead5"/>`+"\n", left, y(top)-6, p.title, low+high)
		for seats := 0.0; seats <= top; seats += top / 2 {
			fmt.Fprintf(&b, `<path d="M%d %.0fh%d" stroke="#ddd"/><text x="%d" y="%.0f" text-anchor="end">%.0f</text>`+"\n",
				left, y(seats), width, left-6, y(seats)+4, seats)
		}
		fmt.Fprintf(&b, `<polyline points="%s" fill="none" stroke="#1f5fa8" stroke-width="1.3"/>`+"\n", limit)
	}
	for at := time.Duration(0); at <= length; at += phase {
		fmt.Fprintf(&b, `<text x="%.0f" y="%d" text-anchor="middle">%.0f s</text>`+"\n", x(at), pitch*len(panels)+38, at.Seconds())
	}
	b.WriteString("</svg>\n")
	return b.Bytes()
}
