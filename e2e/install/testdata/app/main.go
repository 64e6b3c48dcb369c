// Command app is a user's program: it limits a key with package rate, and a handler with a policy.
package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/weir/weir"
	"github.com/weir/weir/rate"
	"github.com/weir/weir/weirhttp"
)

func main() {
	limiter := rate.MustNew("1/1h")
	fmt.Println(limiter.Allow("ann"), limiter.Allow("ann"), limiter.Allow("bob"))

	engine, err := weir.Open(os.Args[1], weir.Options{})
	if err != nil {
		log.Fatal(err)
	}
	handler := weirhttp.Middleware(engine, weirhttp.Options{})(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for range 3 {
		reply := httptest.NewRecorder()
		handler.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(reply.Code)
	}
}
