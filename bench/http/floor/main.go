// Command floor is what Weir's HTTP doors are measured against, with Weir's
// tuning of the collector: a handler that does nothing, or a bare ReverseProxy.
package main

import (
	"flag"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"

	"github.com/weir/weir/internal/gctune"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8000", "address to listen on")
	upstream := flag.String("upstream", "", "address to pass requests on to")
	flag.Parse()
	gctune.Start()
	var handler http.Handler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	if *upstream != "" {
		proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: *upstream})
		// The default keeps two connections, and so would measure dialling.
		proxy.Transport = &http.Transport{MaxIdleConnsPerHost: 1024}
		handler = proxy
	}
	log.Fatal(http.ListenAndServe(*listen, handler))
}
