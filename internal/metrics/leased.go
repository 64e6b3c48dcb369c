package metrics

import "github.com/weir/weir/store/redis"

var (
	leasedKeys     = gauge("leased_keys", "Keys of leased rules that this node watches or holds chunks of.")
	leasedAnswers  = counter("leased_answers", "Verdicts of leased limits that needed no call to the shared store.")
	leasedCalls    = counter("leased_calls", "Calls that asked the shared store for a chunk, or returned some.")
	leasedChunks   = counter("leased_chunks", "Chunks taken from the shared store.")
	leasedUnits    = counter("leased_units", "Units in those chunks.")
	leasedLeftover = counter("leased_unspent_units", "Units of chunks that were not spent, by what became of them.", "fate")
)

func (s scrape) leased(stats redis.LeaseStats) {
	s.add(leasedKeys, float64(stats.Keys))
	s.add(leasedAnswers, float64(stats.Answered))
	s.add(leasedCalls, float64(stats.Calls))
	s.add(leasedChunks, float64(stats.Chunks))
	s.add(leasedUnits, float64(stats.Taken))
	s.add(leasedLeftover, float64(stats.Returned), "returned")
	s.add(leasedLeftover, float64(stats.Lapsed), "lapsed")
}
