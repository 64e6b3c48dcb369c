package accesslog_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/weir/weir/internal/accesslog"
	"github.com/weir/weir/policy"
)

var reading = sync.OnceValue(func() *policy.Policy {
	p, err := policy.Parse("weir.yaml", []byte(`
attributes: {user: {}, plan: {}, agent: {header: User-Agent}, session: {cookie: sid}}
rules: [{name: tokens, unit: tokens, limit: 10/1m}]`))
	if err != nil {
		panic(err)
	}
	return p
})

func read(t testing.TB, o accesslog.Options, logs ...string) ([]*accesslog.Record, []*accesslog.File, error) {
	t.Helper()
	var inputs []accesslog.Input
	for _, log := range logs {
		inputs = append(inputs, accesslog.Input{Name: "log", Reader: strings.NewReader(log)})
	}
	o.Policies = []*policy.Policy{reading()}
	reader, err := accesslog.Open(t.Context(), inputs, o)
	var records []*accesslog.Record
	for err == nil {
		var r *accesslog.Record
		if r, err = reader.Next(); errors.Is(err, io.EOF) {
			return records, reader.Files, nil
		}
		records = append(records, r)
	}
	return nil, nil, err
}

func show(r *accesslog.Record) string {
	parts := []string{time.UnixMicro(r.Time).UTC().Format("15:04:05.999999"), r.Peer, r.Method, r.Host, r.URI, r.Action}
	if r.Status != 0 {
		parts = append(parts, fmt.Sprint(r.Status))
	}
	if r.Duration != 0 {
		parts = append(parts, r.Duration.String())
	}
	if r.ViaProxy {
		parts = append(parts, "via")
	}
	for _, a := range slices.Concat(r.Attributes, r.Headers) {
		parts = append(parts, a.Name+"="+a.Value)
	}
	for _, c := range r.Costs {
		parts = append(parts, fmt.Sprint(c.Unit, "*", c.Amount))
	}
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), "|")
}

type sample struct {
	format, line, want string
	options            accesslog.Options
}

const combined = `192.0.2.1 - - [04/Jan/2027:13:41:19 +0000] "GET / HTTP/1.1" 200 5`

// The first line of nginx, Envoy, Caddy and Traefik is as that server wrote it, less fields that are not read.
var samples = []sample{
	{format: "combined", line: `127.0.0.1 - ann [04/Jan/2027:13:41:19 +0000] "POST /login?a=1 HTTP/1.1" 401 179 "-" "Bot \x221\x22 \x5C\xC3\xA9"`,
		want: `13:41:19|127.0.0.1|POST|/login?a=1|401|user=ann|User-Agent=Bot "1" \é`},
	{format: "combined", line: `2001:db8::1 - "" [04/Jan/2027:19:11:19 +0530] "GET /a\"b c HTTP/2.0" 200 - "x\\" "say \" \"hi\"" "198.51.100.9, 10.0.0.1"`,
		want: `13:41:19|2001:db8::1|GET|/a"b c|200|User-Agent=say " "hi"|X-Forwarded-For=198.51.100.9, 10.0.0.1`},
	{format: "combined", line: combined, want: `13:41:19|192.0.2.1|GET|/|200`},
	{format: "combined", line: combined + ` "-" "curl" 17 "more" "fields" 0.003`, want: `13:41:19|192.0.2.1|GET|/|200|User-Agent=curl`},
	{format: "traefik_common", line: `127.0.0.1 - - [04/Jan/2027:13:41:19 +0000] "GET /a?id=1" HTTP/1.1" 200 3 "-" "-" 21 "app@file" "http://127.0.0.1:9000" 7ms`,
		want: `13:41:19|127.0.0.1|GET|/a?id=1"|200|7ms`},
	{format: "combined", line: `unix: - ann lee [04/Jan/2027:13:41:19 +0000] "GET /" 200`, want: `13:41:19|127.0.0.1|GET|/|200|user=ann lee`},
	{format: "vhost_combined", line: "shop.example:443 " + combined + ` "-" "-"`, want: `13:41:19|192.0.2.1|GET|shop.example:443|/|200`},
	{format: "envoy", line: `[2027-01-04T13:41:19.853Z] "POST /login?a=1 HTTP/1.1" 401 - 0 0 2 - "198.51.100.9, 192.0.2.1,192.0.2.2" "Bot "1" \é" "80fb2b08" "shop.example" "-"`,
		want: `13:41:19.853|POST|shop.example|/login?a=1|401|2ms|via|X-Forwarded-For=198.51.100.9, 192.0.2.1,192.0.2.2|User-Agent=Bot "1" \é`},
	{format: "envoy", line: `[2027-01-04T13:41:19.853Z] "GET /a?id=1" HTTP/1.1" 200 - 0 3 2 0 "192.0.2.2" "-" "cb44ac7f" "shop.example" "127.0.0.1:9000"`,
		want: `13:41:19.853|GET|shop.example|/a?id=1"|200|2ms|via|X-Forwarded-For=192.0.2.2`},
	{format: "caddy", line: `{"level":"error","ts":1799070079.8449438,"logger":"http.log.access","request":{"remote_ip":"127.0.0.1","method":"POST","host":"shop.example","uri":"/login?a=1",` +
		`"headers":{"X-Forwarded-For":["198.51.100.9, 192.0.2.1"],"Authorization":[],"User-Agent":["Bot \"1\" \\é"]}},"user_id":"","duration":0.000007273,"size":0,"status":401,"resp_headers":{"Server":["Caddy"]}}`,
		want: `13:41:19.844937|127.0.0.1|POST|shop.example|/login?a=1|401|7.273µs|X-Forwarded-For=198.51.100.9, 192.0.2.1|User-Agent=Bot "1" \é`},
	{format: "traefik", line: `{"ClientAddr":"127.0.0.1:39274","ClientHost":"198.51.100.9, 192.0.2.1","ClientUsername":"-","DownstreamStatus":401,"Duration":1897975,"RequestHost":"shop.example",` +
		`"RequestMethod":"POST","RequestPath":"/login?a=1","StartUTC":"2027-01-04T13:41:19.865305084Z","level":"info","request_User-Agent":"curl","time":"2027-01-04T13:41:20Z"}`,
		want: `13:41:19.865305|127.0.0.1:39274|POST|shop.example|/login?a=1|401|1.897975ms|X-Forwarded-For=198.51.100.9, 192.0.2.1|User-Agent=curl`},
	{format: "gitlab", line: `{"time":"2027-01-04T13:41:19.500Z","duration_s":0.25,"status":200,"method":"GET","path":"/api/v4/user","params":[{"key":"a","value":"b"}],` +
		`"remote_ip":"198.51.100.9, 127.0.0.1","ua":"curl","username":"ann"}`,
		want: `13:41:19.25|198.51.100.9|GET|/api/v4/user|200|250ms|user=ann|User-Agent=curl`},
	{format: "jsonl", line: `{"Time":"2027-01-04T14:41:19+01:00","user":42,"plan":"-","ip":null,"other":{"user":"x"},"action":"export","cost":{"tokens":900},"status":401.0,"duration_ms":1.5}`,
		want: `13:41:19|export|401|1.5ms|user=42|plan=-|tokens*900`},
	{format: "jsonl", line: `{"time":1799070079500,"cost":2,"attributes":{"user":"Zo\u00eb"},"request":{"uri":"/x","peer":"[::1]:80","headers":{"cookie":"sid=1"}}}`,
		want: `13:41:19.5|[::1]:80|/x|user=Zoë|Cookie=sid=1|*2`},
	{format: "jsonl", line: `{"@timestamp":"2027-01-04 13:41:19,25","time":3,"auth":{"sub":"ann"},"user":"x","http.url":"/y","usage":{"total":7}}`,
		options: accesslog.Options{Fields: []string{"time=@timestamp", "user=auth.sub", "uri=http.url", "cost.tokens=usage.total"}},
		want:    `13:41:19.25|/y|user=ann|tokens*7`},
	{format: "nginx", line: `1799070079.835 shop.example 127.0.0.1 "POST /login?a=1 HTTP/1.1" 401 0.500 "Bot \x221\x22" 198.51.100.9, 192.0.2.1 ann`,
		options: accesslog.Options{Nginx: `log_format timed '$msec $host $remote_addr "$request" $status $request_time '
			'"$http_user_agent" $http_x_forwarded_for $remote_user';`},
		want: `13:41:19.335|127.0.0.1|POST|shop.example|/login?a=1|401|500ms|user=ann|User-Agent=Bot "1"|X-Forwarded-For=198.51.100.9, 192.0.2.1`},
	{format: "nginx", line: `1799070079.000 "GET /shop HTTP/1.1" /index.php`, options: accesslog.Options{Nginx: `$msec "$request" $uri`}, want: `13:41:19|GET|/shop`},
	{format: "nginx", line: "04/Jan/2027:13:41:19 +0000 1.900 a:80, b:80 : c:80 /x?y=1\tpro\t7\tann",
		options: accesslog.Options{Nginx: `$time_local $request_time $upstream_addr $uri$is_args$args\t${plan}\t$cookie_sid\t$jwt_sub`, Fields: []string{"user=$jwt_sub"}},
		want:    `13:41:18|/x?y=1|1.9s|plan=pro|user=ann|Cookie=sid=7`},
}

func TestFormats(t *testing.T) {
	for _, s := range samples {
		records, files, err := read(t, s.options, "starting up\n"+`{"level":"info","time":"2027-01-04","ts":1799070073.9}`+"\n"+s.line)
		if err != nil || len(records) != 1 {
			t.Errorf("%s\n%v, %d records, %+v", s.line, err, len(records), files[0])
		} else if got := show(records[0]); got != s.want || files[0].Format != s.format || records[0].Line != 3 {
			t.Errorf("%s\n got %s %s\nwant %s %s", s.line, files[0].Format, got, s.format, s.want)
		}
	}
}

func TestJunkIsSkippedWithItsLineAndCause(t *testing.T) {
	const own = `{"time":"2027-01-04T13:41:19Z"}`
	for _, c := range [][3]string{
		{combined, `Jan 4 web nginx: ` + combined, "not an IP address"},
		{combined, strings.Replace(combined, "GET / HTTP/1.1", `\x16\x03\x01 \x02`, 1), "not an HTTP request"},
		{combined, strings.Replace(combined, "GET / HTTP/1.1", "-", 1), "not an HTTP request"},
		{combined, strings.Replace(combined, "Jan", "01", 1), "follows $time_local"},
		{combined, combined[:50], "follows $request"},
		{combined, combined + "\r" + combined, "carriage return"},
		{combined, combined + strings.Repeat("x", accesslog.MaxLine*2), "longer than 1 MiB"},
		{own, own[:20], "cut short"},
		{own, own + own, "something follows"},
		{own, `{"user":"ann"}`, "no time"},
		{own, `{"time":"01/02/2027 10:00"}`, "not RFC 3339"},
		{own, `{"time":"20270104"}`, "not RFC 3339"},
		{own, `{"time":"0001-01-01T00:00:00Z"}`, "not between"},
		{own, `{"time":1799070079,"cost":-1}`, "the cost"},
		{own, `{"time":1799070079,"duration_ms":"NaN"}`, "the duration"},
		{own, `{'time':1}`, "not valid JSON"},
	} {
		records, files, err := read(t, accesslog.Options{}, c[0]+"\n\n"+c[1]+"\n"+c[0]+"\n")
		if err != nil {
			t.Fatal(err)
		}
		if s := files[0].Skipped; len(records) != 2 || records[1].Line != 4 || s.Count != 1 || s.First[0].Line != 3 || !strings.Contains(s.First[0].Why, c[2]) {
			t.Errorf("%.80s: %d records, skipped %+v, want %q", c[1], len(records), s, c[2])
		}
	}
}

func zip(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return b.String()
}

func TestEveryWayOfSavingGivesTheSameRequests(t *testing.T) {
	const lines = 1500 // enough for more than one chunk
	plain := strings.Repeat(samples[0].line+"\n", lines)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	for name, text := range map[string]string{
		"crlf": strings.ReplaceAll(plain, "\n", "\r\n"), "bom": "\ufeff" + plain, "utf16": utf16,
		"unended": strings.TrimSpace(plain), "gzip": zip(plain[:1000]) + zip(plain[1000:]),
	} {
		records, _, err := read(t, accesslog.Options{}, text)
		if err != nil || len(records) != lines || slices.ContainsFunc(records, func(r *accesslog.Record) bool { return show(r) != samples[0].want }) {
			t.Errorf("%s: %v, %d records", name, err, len(records))
		}
	}
	if _, _, err := read(t, accesslog.Options{}, zip(plain)[:200]); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a cut gzip file: %v", err)
	}
}

func stamped(seconds ...int) string {
	var b strings.Builder
	for _, s := range seconds {
		fmt.Fprintf(&b, "{\"time\":%d}\n", 1_800_000_000+s)
	}
	return b.String()
}

func TestDisorderWithinTheBoundIsSortedStably(t *testing.T) {
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 0))
		logs := make([]string, 1+seed%4)
		for i := range logs {
			seconds, start := make([]int, 400), random.IntN(600)
			for j := range seconds {
				seconds[j] = start + j - random.IntN(61)
			}
			logs[i] = stamped(seconds...)
		}
		records, files, err := read(t, accesslog.Options{Reorder: time.Minute}, logs...)
		sorted := slices.IsSortedFunc(records, func(a, b *accesslog.Record) int {
			return slices.Compare([]int64{a.Time, int64(a.File), a.Line}, []int64{b.Time, int64(b.File), b.Line})
		})
		if err != nil || len(records) != 400*len(logs) || !sorted || files[0].Late.Count > 0 {
			t.Errorf("seed %d: %v, %d records, sorted %v", seed, err, len(records), sorted)
		}
	}
}

func TestLateLines(t *testing.T) {
	for _, c := range []struct {
		seconds []int
		late    []int64
	}{
		{[]int{0, 100, 200, 300, 50, 301}, []int64{5}},
		{[]int{0, 1, 1_000_000, 3, 2, 4}, []int64{3}}, // one wrong clock makes no other line late
		{[]int{0, 1e6, 2e6, 2e6 + 1, 3e6, 9e6}, nil},  // a sparse log
	} {
		records, files, _ := read(t, accesslog.Options{Reorder: time.Minute}, stamped(c.seconds...))
		var late []int64
		for _, trouble := range files[0].Late.First {
			late = append(late, trouble.Line)
		}
		if len(records) != len(c.seconds) || !slices.Equal(late, c.late) {
			t.Errorf("%v: %d records, late lines %v, want %v", c.seconds, len(records), late, c.late)
		}
	}
}

func TestALineDatedFarAheadHoldsNothingBack(t *testing.T) {
	for _, wrong := range []int{0, 500, 990, 999} {
		seconds := make([]int, 1000)
		for i := range seconds {
			seconds[i] = i
		}
		seconds[wrong] = 100_000_000
		records, files, err := read(t, accesslog.Options{Reorder: time.Minute}, stamped(seconds...))
		if late := files[0].Late; err != nil || len(records) != 1000 || late.Count != 1 || late.First[0].Line != int64(wrong+1) {
			t.Fatalf("line %d: %v, %d records, late %v", wrong+1, err, len(records), late)
		}
		at := slices.IndexFunc(records, func(r *accesslog.Record) bool { return r.Number == int64(wrong) })
		if span := records[999].Time - records[0].Time; at > wrong+100 || span > 1000e6 {
			t.Errorf("line %d came out at %d, in a span of %d µs", wrong+1, at, span)
		}
	}
}

func TestBadOptions(t *testing.T) {
	for want, o := range map[string]accesslog.Options{
		"no $time_local":          {Nginx: "$remote_addr"},
		"nothing separates $host": {Nginx: "$msec $host$uri"},
		`nearest is "user"`:       {Fields: []string{"usr=sub"}},
		"NAME=FIELD":              {Fields: []string{"user"}},
	} {
		if _, _, err := read(t, o, combined); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: %v, want %q", o, err, want)
		}
	}
}

// accountedFor checks that no line is lost, or read twice.
func accountedFor(t *testing.T, o accesslog.Options, log string) {
	records, files, err := read(t, o, "\n"+log)
	if err != nil {
		return
	}
	var filled int64
	for line := range strings.Lines(log) {
		if len(line) > accesslog.MaxLine || strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")) != "" {
			filled++
		}
	}
	if got := int64(len(records)) + files[0].Skipped.Count; got != filled {
		t.Fatalf("%d lines are accounted for, of %d", got, filled)
	}
	for _, r := range records {
		if r.Time < 0 || r.Duration < 0 {
			t.Fatalf("%+v", r)
		}
	}
}

func FuzzLog(f *testing.F) {
	for _, s := range samples {
		f.Add(s.line)
	}
	f.Fuzz(func(t *testing.T, log string) { accountedFor(t, accesslog.Options{Reorder: time.Minute}, log) })
}

func FuzzNginxFormat(f *testing.F) {
	for _, s := range samples {
		f.Add(s.options.Nginx, s.line)
	}
	f.Fuzz(func(t *testing.T, format, log string) { accountedFor(t, accesslog.Options{Nginx: format}, log) })
}

// FuzzEscapes writes a header as nginx does, and must read it back whatever it holds.
func FuzzEscapes(f *testing.F) {
	f.Add(`a" "b\`)
	f.Fuzz(func(t *testing.T, agent string) {
		var escaped strings.Builder
		for _, c := range []byte(agent) {
			if c < ' ' || c > '~' || c == '"' || c == '\\' {
				fmt.Fprintf(&escaped, `\x%02X`, c)
			} else {
				escaped.WriteByte(c)
			}
		}
		records, _, err := read(t, accesslog.Options{}, combined+` "-" "+`+escaped.String()+`"`)
		if err != nil || len(records) != 1 || len(records[0].Headers) != 1 || records[0].Headers[0].Value != "+"+agent {
			t.Fatalf("%q: %v, %+v", agent, err, records)
		}
	})
}

func TestServersOtherLinesAreNoRequests(t *testing.T) {
	const caddy = `{"ts":1799070079.8,"request":{"remote_ip":"127.0.0.1","method":"GET","uri":"/"},"duration":0.001,"status":502,`
	for name, log := range map[string]string{
		"Caddy's error beside the access": caddy + `"logger":"http.log.error","err_id":"x"}` + "\n" + caddy + `"logger":"http.log.access","size":0}`,
		"Envoy's protocol error": `[2027-01-04T13:41:19.179Z] "- - HTTP/1.1" 400 DPE 0 11 7 - "-" "-" "-" "-" "-"` + "\n" +
			`[2027-01-04T13:41:19.853Z] "GET / HTTP/1.1" 200 - 0 3 2 0 "192.0.2.2" "-" "cb44ac7f" "shop.example" "-"`,
	} {
		if records, _, err := read(t, accesslog.Options{}, log); err != nil || len(records) != 1 || records[0].Line != 2 {
			t.Errorf("%s: %d requests, error %v; want only the second line", name, len(records), err)
		}
	}
}
