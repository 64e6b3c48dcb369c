package envoyconfig

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/redistest"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/quota"
	"github.com/weir/weir/store/redis"
)

func TestFloodStaysOffRedis(t *testing.T) {
	const flood = 10_000
	r, still := start(t, Options{}, plain), time.Now().Add(time.Hour).UnixMicro()
	shared, err := redis.Open(redistest.Single(t, redistest.Options{}).URL(), redis.Options{
		Timeout: testbed.Patience, Logger: slog.New(slog.DiscardHandler), Clock: func() quota.Time { return still },
	})
	if err != nil {
		t.Fatal(err)
	}
	defer shared.Close()
	r.store = shared
	r.play("b=1 +2 -> yes 0/2\n" + strings.Repeat("b=1 -> no !0/2\n", flood))
	if recalled := shared.Stats().Recalled; recalled < flood*99/100 {
		t.Errorf("only %d of %d were answered without Redis", recalled, flood)
	}
	r.play("b=1 -100 -> yes 2/2\nb=1 -> yes 1/2")
}
