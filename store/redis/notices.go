package redis

import (
	"context"
	"encoding/binary"
	"fmt"
	"strconv"

	"github.com/valkey-io/valkey-go"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store/internal/guard"
)

// noticeSize is a notice's seven numbers and its name: see lua/notices.lua.
const noticeSize = 7*8 + 16

// Post implements guard.Backend.
func (b *backend) Post(ctx context.Context, notices []guard.Notice, cursor quota.Time) (guard.Reading, error) {
	le, posted := binary.LittleEndian, make([]byte, 0, len(notices)*noticeSize)
	for _, n := range notices {
		posted = appendNumbers(posted, n.At, n.Until, n.State.Time, n.State.Used, n.State.Part, n.Used, n.Basis)
		posted = le.AppendUint64(le.AppendUint64(posted, n.Name[0]), n.Name[1])
	}
	args := []string{
		strconv.FormatInt(b.fixedTime(), 10), string(posted), strconv.FormatInt(cursor, 10), strconv.Itoa(guard.NoticeBatch), strconv.Itoa(guard.MaxNotices),
	}
	result, err := b.ask(ctx, "spent", func(ctx context.Context, client valkey.Client, key string) valkey.ValkeyResult {
		return noticesScript.run(ctx, client, []string{key, key + ":order", key + ":expiry"}, args...)
	})
	if err != nil {
		return guard.Reading{}, err
	}
	reply, err := result.ToString()
	if err != nil || len(reply)%noticeSize != 2*timeSize {
		return guard.Reading{}, fmt.Errorf("the store's notices have %d bytes", len(reply))
	}
	reading := guard.Reading{Now: number(reply), Cursor: number(reply[timeSize:])}
	for s := reply[2*timeSize:]; s != ""; s = s[noticeSize:] {
		reading.Notices = append(reading.Notices, guard.Notice{
			At: number(s), Until: number(s[8:]), State: readState(s[16:]), Used: number(s[40:]), Basis: number(s[48:]),
			Name: [2]uint64{le.Uint64([]byte(s[56:64])), le.Uint64([]byte(s[64:72]))},
		})
	}
	return reading, nil
}
