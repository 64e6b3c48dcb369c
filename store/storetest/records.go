package storetest

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/quota"
	"github.com/weir/weir/store"
)

// RunRecords tests the records that open returns, which are empty and keep time as for Run.
func RunRecords(t *testing.T, open func(t *testing.T, clock func() quota.Time) store.Records) {
	for _, c := range recordCases {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t)
			r.records = open(t, r.now.Load)
			c.test(r)
		})
	}
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Errorf("%v", err)
	}
}

func (r *rig) put(table, name, value string, ttl time.Duration) {
	r.t.Helper()
	b := []byte(value)
	r.must(r.records.Put(r.t.Context(), table, name, b, ttl))
	clear(b)
}

// lists checks that the table has changed since a version, to records written as name=value@expiry.
func (r *rig) lists(table string, since uint64, want ...string) uint64 {
	r.t.Helper()
	records, version, err := r.records.List(r.t.Context(), table, since)
	r.must(err)
	var got []string
	for _, record := range records {
		got = append(got, fmt.Sprintf("%s=%s@%s", record.Name, record.Value, time.Duration(record.Expires-r.start)*tick))
		clear(record.Value)
	}
	if !slices.Equal(got, want) || version == since || version == 0 {
		r.t.Errorf("since version %d, version %d is %q; want %q", since, version, got, want)
	}
	return version
}

var recordCases = []testCase{
	{"put, replace, delete and expire", func(r *rig) {
		v := r.lists("t", 0)
		r.put("t", "b", "1", 5*second)
		r.put("t", "a", "2", 9*second)
		r.put("other", "a", "3", 50*second)
		v = r.lists("t", v, "a=2@9s", "b=1@5s")
		r.at(second).put("t", "a", "4", second)
		v = r.at(2*second-tick).lists("t", v, "a=4@2s", "b=1@5s")
		v = r.at(2*second).lists("t", v, "b=1@5s")
		r.must(r.records.Delete(r.t.Context(), "t", "b"))
		r.lists("t", v)
		r.lists("other", 0, "a=3@50s")
	}},
	{"an unchanged table is not sent again", func(r *rig) {
		r.put("t", "a", "1", 5*second)
		v := r.lists("t", 0, "a=1@5s")
		r.put("other", "a", "1", second)
		r.must(r.records.Delete(r.t.Context(), "t", "absent"))
		if records, version, err := r.at(second).records.List(r.t.Context(), "t", v); len(records) > 0 || version != v || err != nil {
			r.t.Errorf("got %v, version %d, %v; want nothing and version %d", records, version, err, v)
		}
	}},
	{"a table that begins again has new versions", func(r *rig) {
		r.put("t", "a", "1", second)
		v := r.lists("t", 0, "a=1@1s")
		r.must(r.records.Delete(r.t.Context(), "t", "a"))
		r.put("t", "a", "2", second)
		r.lists("t", v, "a=2@1s")
	}},
	{"names are any bytes", func(r *rig) {
		names := []string{"", "\x00", "a", "a:b", "text", "version", "{a}", "\xff"}
		var want []string
		for _, name := range names {
			want = append(want, name+"="+name+"@1s")
			for _, table := range names {
				r.put(table, name, name, second)
			}
		}
		for _, table := range names {
			r.lists(table, 0, want...)
		}
	}},
	{"sizes are bounded", func(r *rig) {
		ctx, long, value := r.t.Context(), strings.Repeat("n", store.MaxNameBytes+1), make([]byte, store.MaxValueBytes)
		for i, err := range []error{
			r.records.Put(ctx, long, "a", nil, second), r.records.Put(ctx, "t", long, nil, second),
			r.records.Put(ctx, "t", "a", append(value, 0), second), r.records.Put(ctx, "t", "a", nil, 0),
		} {
			if err == nil {
				r.t.Errorf("bad record %d was taken", i)
			}
		}
		r.lists("t", 0)
		const fit = store.MaxTableBytes/store.MaxValueBytes - 1
		for i := range fit {
			r.must(r.records.Put(ctx, "t", strconv.Itoa(i), value, second))
		}
		if err := r.records.Put(ctx, "t", "more", value, second); !errors.Is(err, store.ErrFull) {
			r.t.Errorf("a full table answers %v", err)
		}
		r.must(r.records.Put(ctx, "t", "0", value, second))
		r.must(r.at(second).records.Put(ctx, "t", "more", value, second))
	}},
}
