package wide_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

// httpConn writes requests as text, so that it leaves most of a small machine to the server.
type httpConn struct {
	net.Conn
	in *bufio.Reader
}

func dialHTTP(t *testing.T, addr string) *httpConn {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return &httpConn{conn, bufio.NewReader(conn)}
}

// do returns an error for any reply that is not a verdict.
func (c *httpConn) do(request string) (admitted bool, body []byte, err error) {
	_ = c.SetDeadline(time.Now().Add(testbed.Patience))
	if _, err := io.WriteString(c, request); err != nil {
		return false, nil, err
	}
	reply, err := http.ReadResponse(c.in, nil)
	if err != nil {
		return false, nil, err
	}
	defer reply.Body.Close()
	body, err = io.ReadAll(reply.Body)
	if code := reply.StatusCode; code >= 300 && code != http.StatusTooManyRequests && code != http.StatusForbidden {
		err = fmt.Errorf("%s: %s", reply.Status, body)
	}
	return reply.StatusCode < 300, body, err
}

func (c *httpConn) post(path, body string) (bool, []byte, error) {
	return c.do(fmt.Sprintf("POST %s HTTP/1.1\r\nHost: weir\r\nContent-Length: %d\r\n\r\n%s", path, len(body), body))
}

func (t *traffic) attributesJSON(c *call) string {
	return fmt.Sprintf(`{"%s":"%s","path":"%s","plan":"%s","item":"%s"}`, t.attribute, c.who, c.path, plan, c.item)
}

func (t *traffic) headerLines(c *call) string {
	return "Host: shop.test\r\n" + t.header + ": " + c.who + "\r\nX-Plan: " + plan + "\r\nX-Item: " + c.item + "\r\n"
}

func apiCaller(t *testing.T, s *stage) caller {
	conn := dialHTTP(t, s.server.http)
	return func(c *call) (bool, error) {
		admitted, body, err := conn.post("/v1/check", `{"attributes":`+s.traffic.attributesJSON(c)+"}")
		if admitted && s.row.finishes {
			_, ticket, _ := bytes.Cut(body, []byte(`"ticket":"`))
			ticket, _, _ = bytes.Cut(ticket, []byte(`"`))
			_, _, err = conn.post("/v1/finish", fmt.Sprintf(`{"ticket":"%s","cost":{"tokens":%d},"status":200}`, ticket, tokenCost))
		}
		return admitted, err
	}
}

func authCaller(t *testing.T, s *stage) caller {
	conn := dialHTTP(t, s.server.http)
	return func(c *call) (bool, error) {
		admitted, _, err := conn.do("GET /v1/auth HTTP/1.1\r\n" + s.traffic.headerLines(c) +
			"X-Forwarded-Method: GET\r\nX-Forwarded-Host: shop.test\r\nX-Forwarded-For: 192.0.2.1\r\nX-Forwarded-Uri: " + c.path + "\r\n\r\n")
		return admitted, err
	}
}

func proxyCaller(t *testing.T, s *stage) caller {
	conn := dialHTTP(t, s.server.proxy)
	return func(c *call) (bool, error) {
		admitted, _, err := conn.do("GET " + c.path + " HTTP/1.1\r\n" + s.traffic.headerLines(c) + "\r\n")
		return admitted, err
	}
}
