package retryhttp_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"github.com/weir/weir/retry"
	"github.com/weir/weir/retry/retryhttp"
)

func ExampleTransport() {
	var attempts atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if attempts.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()

	caller := retry.MustNew(retry.Options{})
	client := &http.Client{Transport: retryhttp.Transport(caller, retryhttp.Options{})}
	response, err := client.Get(server.URL)
	if err != nil {
		log.Fatal(err)
	}
	defer response.Body.Close()
	fmt.Println(response.Status, "on attempt", attempts.Load())
	// Output: 200 OK on attempt 2
}
