package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

const nginxPage = "from-nginx.md"

// The timeouts outlast any leap of the clock. A location that answers with
// `return` is never limited, so empty_gif stands in for the application.
const nginxPeerConfig = `daemon off; master_process off; pid nginx.pid; events {}
env FAKETIME_TIMESTAMP_FILE; env FAKETIME_NO_CACHE; env FAKETIME_SHARED;
http {
	access_log off;
	client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
	keepalive_requests 1000000; keepalive_time 1000h; keepalive_timeout 1000h; client_header_timeout 1000h;
	set_real_ip_from unix:;
	limit_req_log_level info;
	add_header Clock $msec always;
	add_header Limit-Req-Status $limit_req_status always;
	%s
}`

// nginxPeer is nginx under libfaketime, on a clock that moves only when it is set.
type nginxPeer struct {
	*testbed.Process
	t              *testing.T
	address, clock string
}

// startNginxPeer takes the inside of an http block, with one server that has
// "listen 80;" and passes requests on with "proxy_pass http://app;".
func startNginxPeer(t *testing.T, config string) *nginxPeer {
	t.Helper()
	program, dir := testbed.Need(t, "nginx"), t.TempDir()
	// Run by the faketime program, nginx would be a grandchild, and outlive the test.
	preload := must(exec.CommandContext(t.Context(), testbed.Need(t, "faketime"), "-f", "+0", "printenv", "LD_PRELOAD").Output())
	n := &nginxPeer{t: t, address: filepath.Join(shortTempDir(t), "s"), clock: filepath.Join(dir, "clock")}
	n.setClock(peerStart.UnixMicro())
	config = strings.NewReplacer("listen 80;", "listen unix:"+n.address+";", "proxy_pass http://app;", "empty_gif;").Replace(config)
	file := testbed.WriteFile(t, filepath.Join(dir, "nginx.conf"), fmt.Sprintf(nginxPeerConfig, config))
	n.Process = testbed.Run(t, []string{
		"LD_PRELOAD=" + strings.TrimSpace(string(preload)), "FAKETIME_TIMESTAMP_FILE=" + n.clock, "FAKETIME_NO_CACHE=1", "TZ=UTC",
	}, program, "-p", dir, "-e", "stderr", "-c", file)
	return n
}

func (n *nginxPeer) setClock(micros int64) {
	// The fraction is read as a float, so it is put in the middle of its millisecond.
	text := time.UnixMicro(micros).UTC().Format("2006-01-02 15:04:05.000") + "5\n"
	if err := os.Rename(testbed.WriteFile(n.t, n.clock+".next", text), n.clock); err != nil {
		n.t.Fatal(err)
	}
}

func (n *nginxPeer) dial() (conn net.Conn) {
	testbed.Eventually(n.t, "nginx to serve", func() bool {
		if n.Exited() {
			n.t.Fatal("nginx has ended")
		}
		var err error
		conn, err = new(net.Dialer).DialContext(n.t.Context(), "unix", n.address)
		return err == nil
	})
	n.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// send sets the clock and writes a hit. A request that nginx holds is answered
// once the clock has been set past its delay and another request has woken nginx.
func (n *nginxPeer) send(conn net.Conn, hit peerHit) {
	n.setClock(hit.Time)
	head := fmt.Sprintf("%s %s HTTP/1.1\r\nHost: shop.test\r\nX-Real-IP: %s\r\n", hit.Method, hit.URI, hit.IP)
	for name, value := range hit.Header {
		head += name + ": " + value + "\r\n"
	}
	_ = conn.SetDeadline(time.Now().Add(testbed.Patience))
	must(io.WriteString(conn, head+"\r\n"))
}

// receive reads an answer, and when nginx gave it.
func (n *nginxPeer) receive(conn net.Conn) (answer peerAnswer, micros int64) {
	reply := readReply(n.t, conn)
	answer = peerAnswer{Status: reply.Status, Header: map[string]string{}}
	for name := range reply.Header {
		answer.Header[strings.ToLower(name)] = reply.Header.Get(name)
	}
	return answer, must(time.ParseDuration(answer.Header["clock"] + "s")).Microseconds()
}

// nginxAnswers plays hits, of which none may be held, to nginx.
func nginxAnswers(t *testing.T, config string, hits []peerHit) (answers []peerAnswer) {
	t.Helper()
	n := startNginxPeer(t, config)
	defer n.Stop() // Killed, libfaketime would leave its shared memory behind.
	conn := n.dial()
	for _, hit := range hits {
		n.send(conn, hit)
		answer, at := n.receive(conn)
		if at != hit.Time {
			t.Fatalf("nginx took %+v to come at %d", hit, at)
		}
		answers = append(answers, answer)
	}
	return answers
}

// nginxZone limits each address to rate, with the options of limit_req.
func nginxZone(rate, options string) string {
	return fmt.Sprintf(`limit_req_zone $binary_remote_addr zone=z:1m rate=%s;
server { listen 80; location / { limit_req zone=z %s; proxy_pass http://app; } }`, rate, options)
}

func TestPeerNginxPage(t *testing.T) {
	t.Parallel()
	hits := peerTraffic(3, 1500, 20*time.Millisecond,
		[]string{"@192.0.2.1", "@192.0.2.1", "@192.0.2.2"}, []string{"/", "/a", "/login", "/login?x=1"}, []string{"", "X-Api-Key=a", "X-Api-Key=b"})
	wantSameAnswers(t, hits, nginxAnswers(t, docsBlock(nginxPage, "nginx"), hits), weirAnswers(t, docsBlock(nginxPage, "yaml"), hits))
}

func TestPeerNginxRates(t *testing.T) {
	t.Parallel()
	for i, c := range []struct {
		rate, options string
		burst         int
		tick          time.Duration
	}{
		{"10r/s", "", 1, 25 * time.Millisecond},
		{"7r/s", "burst=3 nodelay", 4, 13 * time.Millisecond},
		{"300r/s", "burst=10 nodelay", 11, time.Millisecond},
	} {
		hits := peerTraffic(uint64(i), 600, c.tick, []string{"@192.0.2.1", "@192.0.2.1", "@192.0.2.2"})
		wantSameAnswers(t, hits, nginxAnswers(t, "limit_req_status 429;"+nginxZone(c.rate, c.options), hits),
			weirAnswers(t, fmt.Sprintf("rules: [{name: r, by: [ip], limit: %s, burst: %d}]", c.rate, c.burst), hits))
	}
}

// nginxHolds is nginxAnswers for hits that may be held, for less than 3 s. The clock moves
// a tick at a time, so a hold is rounded up to one.
func nginxHolds(t *testing.T, config string, tick time.Duration, hits []peerHit) (answers []peerAnswer) {
	t.Helper()
	n := startNginxPeer(t, config)
	defer n.Stop()
	waker, conns := n.dial(), []net.Conn{}
	// After two of these nginx has read what was sent before them, and answered all that is due.
	wake := func(now int64) {
		for range 2 {
			n.send(waker, peerHit{Time: now, Method: "GET", URI: "/wake", IP: "192.0.2.9"})
			n.receive(waker)
		}
	}
	for now, end := hits[0].Time, hits[len(hits)-1].Time+3e6; now <= end; now += tick.Microseconds() {
		for wake(now); len(conns) < len(hits) && hits[len(conns)].Time == now; wake(now) {
			conn := n.dial()
			n.send(conn, hits[len(conns)])
			conns = append(conns, conn)
		}
	}
	for i, conn := range conns {
		_ = conn.SetDeadline(time.Now().Add(testbed.Patience))
		answer, at := n.receive(conn)
		answer.Delay = time.Duration(at-hits[i].Time) * time.Microsecond
		answers = append(answers, answer)
	}
	return answers
}

// TestPeerNginxDelays plays six hits at once, and then a few more, under each row of the page's table.
func TestPeerNginxDelays(t *testing.T) {
	t.Parallel()
	rows := regexp.MustCompile("(?m)^\\| (?:None|`(burst=.*?)`) \\| `(burst: .*?)` \\| (.*) \\|$").FindAllStringSubmatch(docsPage(nginxPage), -1)
	if len(rows) != 4 {
		t.Fatalf("the page has %d rows of delays", len(rows))
	}
	hits := hitsOf("", "", "", "", "", "", "+250ms", "+250ms", "+750ms", "", "+1500ms", "", "")
	spell := func(answers []peerAnswer) string {
		var words []string
		for _, a := range answers {
			words = append(words, map[int]string{200: fmt.Sprint(a.Delay.Milliseconds()), 429: "refused"}[a.Status])
		}
		return strings.Join(words, ", ")
	}
	for _, row := range rows {
		config := "limit_req_status 429;" + strings.Replace(nginxZone("2r/s", row[1]), "location /", "location /wake { return 204; } location /", 1)
		theirs := nginxHolds(t, config, 250*time.Millisecond, hits)
		ours := weirAnswers(t, "rules: [{name: r, by: [ip], limit: 2r/s, "+row[2]+"}]", hits)
		if spell(theirs) != spell(ours) || spell(ours[:6]) != row[3] {
			t.Errorf("%s\nnginx gives %s\n Weir gives %s", row[0], spell(theirs), spell(ours))
		}
	}
}

func TestPeerNginxDifferences(t *testing.T) {
	t.Parallel()
	const onePerMinute = `[{name: r, by: [ip], limit: 1r/m, burst: 1}]`
	pinDifferences(t, nginxPage, nginxAnswers, map[string]peerDifference{
		"A refusal":      {setup: nginxZone("1r/m", ""), rules: onePerMinute, hits: ", +20s", headers: []string{"retry-after"}, theirs: "200 503", ours: "200 429/40"},
		"Rates in `r/m`": {setup: nginxZone("1r/m", ""), rules: onePerMinute, hits: ", +60s, +2499ms, +1ms", theirs: "200 503 503 200", ours: "200 200 429 429"},
		"IPv6":           {setup: nginxZone("1r/m", ""), rules: onePerMinute, hits: "@2001:db8::1, @2001:db8::2", theirs: "200 200", ours: "200 429"},
		"`burst`": {
			setup: nginxZone("1r/m", "burst=2 nodelay"), rules: `[{name: r, by: [ip], limit: 1r/m, burst: 2}]`,
			hits: ", , , ", theirs: "200 200 200 503", ours: "200 200 429 429",
		},
		"An empty key": {
			setup: strings.Replace(nginxZone("1r/m", ""), "$binary_remote_addr", "$http_key", 1),
			rules: "[{name: r, by: [key], limit: 1r/m, burst: 1}]\nattributes: {key: {header: Key}}",
			hits:  ", ", theirs: "200 200", ours: "200 429",
		},
	})
}

// shortTempDir is for a socket, whose path has no room for a test's name.
func shortTempDir(t *testing.T) string {
	dir := must(os.MkdirTemp("", "weir"))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
