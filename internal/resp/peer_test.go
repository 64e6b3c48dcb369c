package resp

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/redcon"

	"github.com/weir/weir/internal/testbed"
)

// grain divides every interval and pause of a history. The real time that
// redis-cell sees pass then changes no reply, while it stays well under a grain.
const grain = 250 * time.Millisecond

// pass is a script that makes ARGV[1] milliseconds pass for a key of redis-cell's.
const pass = `local left = redis.call('PTTL', KEYS[1]) - ARGV[1]
if left < 125 then return redis.call('DEL', KEYS[1]) end
redis.call('DECRBY', KEYS[1], ARGV[1] .. '000000')
return redis.call('PEXPIRE', KEYS[1], left)`

func redisCell(t *testing.T) *client {
	module := os.Getenv("WEIR_PEER_REDIS_CELL")
	if module == "" {
		t.Skip("needs redis-cell: set WEIR_PEER_REDIS_CELL to the path of libredis_cell.so")
	}
	return dial(t, startRedis(t, "--loadmodule", module))
}

func startRedis(t *testing.T, args ...string) (address string) {
	address = testbed.FreeAddress(t)
	host, port, _ := net.SplitHostPort(address)
	args = append(args, "--bind", host, "--port", port, "--save", "", "--dir", t.TempDir())
	testbed.Run(t, nil, testbed.Need(t, "redis-server"), args...).Await("Ready to accept")
	return address
}

func TestFirstCallsEqualRedisCell(t *testing.T) {
	peer, ours, rng := redisCell(t), newRig(t, true, Options{}).connect(t), rand.New(rand.NewPCG(3, 4))
	commands := []string{"CL.THROTTLE", "cl.throttle k 1 1", "CL.THROTTLE k 1 1 1 1 1", "CL.THROTTLE k x 0 1", "CL.THROTTLE k 1 1 1 1e3", "CL.THROTTLE k 1 0 1",
		"CL.THROTTLE k 1 1 0", "CL.THROTTLE k 1 1000000001 1", "CL.THROTTLE k 9223372036854775808 1 1", "CL.THROTTLE k 1_0 1 1", "CL.THROTTLE plus +5 01 1 -0"}
	for i := range 20_000 {
		count, period := 1+rng.IntN(pick(rng, 10, 1000, 1_000_000)), pick(rng, 1, 7, 60, 3600, 86400, 2592000, 7776000)
		burst := rng.IntN(2 * count)
		commands = append(commands, fmt.Sprintln("CL.THROTTLE", i, burst, count, period, pick(rng, 0, 1, rng.IntN(burst+3))))
	}
	want := peer.pipeline(commands...)
	for i, got := range ours.pipeline(commands...) {
		if got != want[i] {
			t.Errorf("%s: got %s, redis-cell %s", commands[i], got, want[i])
		}
	}
}

func TestHistoriesEqualRedisCell(t *testing.T) {
	peer, rng := redisCell(t), rand.New(rand.NewPCG(5, 6))
	peer.send(redcon.AppendAny(nil, []string{"SCRIPT", "LOAD", pass}))
	digest := show(peer.next())
	for range 300 {
		r := newRig(t, true, Options{})
		ours, script := r.connect(t), []string{"MULTI", "TIME", "DEL k"}
		replies := map[int]string{}
		stretch := pick(rng, 1, 1, 1, 4_000_000) // the last is for buckets of weeks
		for range 60 {
			n := pick(rng, 1, 2, 3, 4, 8, 28)
			interval, quantity := grain*time.Duration(n*stretch), pick(rng, 1, 1, 1, 2, 3, 9, 0, -1, -2)
			parameters := fmt.Sprint("CL.THROTTLE k ", rng.IntN(8), " 4 ", n*stretch, " ")
			var debt time.Duration
			_, _ = fmt.Sscan(strings.Fields(ours.pipeline(parameters + "0")[0])[4], &debt)
			switch command := fmt.Sprint(parameters, quantity); {
			case rng.IntN(4) == 0:
				r.elapsed.Add(int64(interval))
				script = append(script, fmt.Sprint("EVALSHA ", digest, " 1 k ", interval.Milliseconds()))
			case quantity < 0 && (debt-1)*time.Second+interval*time.Duration(quantity) <= 0:
				// redis-cell fails on a refund of more than is owed.
			default:
				replies[len(script)-1] = ours.pipeline(command)[0]
				script = append(script, command)
			}
		}
		for i, want := range atOneInstant(peer, append(script, "TIME")) {
			if got, compared := replies[i]; compared && got != want || strings.HasPrefix(want, "-") {
				t.Fatalf("got %s, redis-cell %s, at the end of\n%s", got, want, strings.Join(script[:i+2], "\n"))
			}
		}
	}
}

// atOneInstant runs a transaction that begins and ends with TIME, again if the machine stalled it.
func atOneInstant(peer *client, script []string) (replies []string) {
	testbed.Eventually(peer.t, "a quick transaction", func() bool {
		peer.pipeline(script...)
		peer.send(encode("EXEC"))
		replies = nil
		peer.next().ForEach(func(r redcon.RESP) bool { replies = append(replies, show(r)); return true })
		var s0, us0, s1, us1 time.Duration
		_, err := fmt.Sscan(replies[0]+" "+replies[len(replies)-1], &s0, &us0, &s1, &us1)
		return err == nil && (s1-s0)*time.Second+(us1-us0)*time.Microsecond < grain/5
	})
	return replies
}
