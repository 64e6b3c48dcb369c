package envoyconfig

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// translate takes words of the forms NAME=value and --given-flag.
func translate(dir, text string) (*Environment, error) {
	words, values := strings.Fields(text), map[string]string{}
	for _, word := range words {
		name, value, _ := strings.Cut(word, "=")
		values[name] = value
	}
	return ReadEnvironment(dir, func(name string) string { return values[name] }, func(flag string) bool { return slices.Contains(words, "--"+flag) })
}

func describe(env *Environment, err error) string {
	if err != nil {
		return err.Error()
	}
	var words []string
	for _, f := range env.Flags {
		words = append(words, f.Name+"="+f.Value)
	}
	return strings.Join(append(words, env.Ignored...), " ")
}

func TestPorts(t *testing.T) {
	if env, err := translate("", "HOST=example PORT=1 SHADOW_MODE=perhaps"); env != nil || err != nil {
		t.Errorf("a plain server took %+v, %v", env, err)
	}
	for _, c := range [][3]string{
		{"", "RUNTIME_ROOT=/r --store", "http=0.0.0.0:8080 admin=127.0.0.1:6070 grpc=0.0.0.0:8081"},
		{"dir", "RUNTIME_ROOT=/r", "http=127.0.0.1:8080 admin=127.0.0.1:6070 grpc=127.0.0.1:8081 RUNTIME_ROOT"},
		{"dir", "HOST=:: PORT=1 DEBUG_PORT=2 GRPC_PORT=3 GRPC_UDS=/s", "http=[::]:1 admin=127.0.0.1:2 grpc=unix:/s GRPC_PORT"},
		{"dir", "PORT=1 GRPC_UDS=/s DEBUG_HOST=h --http --grpc", "metrics=h:6070 admin=127.0.0.1:6071 GRPC_UDS PORT"},
		{"dir", "DEBUG_HOST=0.0.0.0 DEBUG_PORT=0 --http --grpc", "metrics=0.0.0.0:0 admin=127.0.0.1:0"},
		{"dir", "DEBUG_HOST=0.0.0.0 DEBUG_PORT=7 --http --grpc --admin", "metrics=0.0.0.0:7"},
		{"dir", "DEBUG_HOST=0.0.0.0 --http --grpc --admin-token-file", "admin=0.0.0.0:6070"},
		{"dir", "DEBUG_HOST=0.0.0.0 --http --grpc --metrics", "admin=127.0.0.1:6070 DEBUG_HOST"},
		{"dir", "DEBUG_HOST=::1 --http --grpc", "admin=[::1]:6070"},
	} {
		if got := describe(translate(c[0], c[1])); got != c[2] {
			t.Errorf("%s: got %s", c[1], got)
		}
	}
}

func TestFlags(t *testing.T) {
	for _, c := range [][2]string{
		{"REDIS_URL=h:1 REDIS_SOCKET_TYPE=tcp REDIS_AUTH=pw CACHE_KEY_PREFIX=p BACKEND_TYPE=redis", "store=redis://h:1 store-prefix=p store-password=pw"},
		{"REDIS_URL=redis://u:pw@h:1/2", "store=redis://u:pw@h:1/2"},
		{"REDIS_URL=/run/r.sock", "store=unix:///run/r.sock"},
		{"REDIS_URL=redis://u:p@a:1,redis://u:p@b:2 REDIS_TYPE=CLUSTER", "store=redis://u:p@a:1,b:2"},
		{
			"REDIS_URL=main,a:1,b:2 REDIS_TYPE=sentinel REDIS_SENTINEL_AUTH=s REDIS_AUTH=u:p:w REDIS_TLS=True REDIS_TLS_CACERT=ca",
			"store-sentinel-password=s store=rediss+sentinel://a:1,b:2/main store-password=p:w store-user=u store-ca=ca",
		},
		{"REDIS_URL=h:1 REDIS_AUTH=pw --store", "REDIS_AUTH REDIS_URL"},
		{"REDIS_URL=h:1 REDIS_AUTH=pw REDIS_TLS_CACERT=ca --store-password-file", "store=redis://h:1 REDIS_AUTH REDIS_TLS_CACERT"},
		{
			"GRPC_SERVER_USE_TLS=1 GRPC_SERVER_TLS_CERT=c GRPC_SERVER_TLS_KEY=k GRPC_CLIENT_TLS_CACERT=a GRPC_CLIENT_TLS_SAN=n",
			"tls-ports=grpc tls-cert=c tls-key=k tls-client-ca=a tls-client-san=n",
		},
		{"LOG_LEVEL=WARNING LOG_FORMAT=json CONFIG_TYPE=FILE", "log-format=json log-level=warn"},
		{"USE_STATSD=true REDIS_POOL_SIZE=4 CONFIG_TYPE=GRPC_XDS_SOTW STATSD_HOST= TERM=x", "CONFIG_TYPE REDIS_POOL_SIZE USE_STATSD"},
		{"GRPC_SERVER_USE_TLS=true", "GRPC_SERVER_USE_TLS needs GRPC_SERVER_TLS_CERT and GRPC_SERVER_TLS_KEY"},
		{"SHADOW_MODE=perhaps", "SHADOW_MODE: write true or false"},
		{"REDIS_URL=h:1 REDIS_TYPE=ring", "REDIS_TYPE: write single, sentinel or cluster"},
		{"BACKEND_TYPE=memcache --store", "BACKEND_TYPE"},
	} {
		if got := describe(translate("dir", c[0]+" --http --grpc --admin")); got != c[1] {
			t.Errorf("%s:\n got %s\nwant %s", c[0], got, c[1])
		}
	}
	if _, err := translate("dir", "BACKEND_TYPE=memcache"); err == nil {
		t.Error("a fleet on memcached would count on each server alone")
	}
	if _, err := translate("", "RUNTIME_ROOT=/r"); err == nil {
		t.Error("a fleet on that service's default Redis would count on each server alone")
	}
}

func TestOptions(t *testing.T) {
	env, err := translate("", `--store USE_CALENDAR_MONTH_RATE_LIMIT=true RUNTIME_ROOT=/r RUNTIME_SUBDIRECTORY=s RUNTIME_IGNOREDOTFILES=true MERGE_DOMAIN_CONFIG=true SHADOW_MODE=true
		QUOTA_MODE=true STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT=true RESPONSE_DYNAMIC_METADATA=true LIMIT_RESPONSE_HEADERS_ENABLED=true LIMIT_RESET_HEADER=t`)
	if err != nil {
		t.Fatal(err)
	}
	want := Options{Source: Source{"/r/s/config", true, true, true, true}, Shadow: true, QuotaMode: true, SpareOthers: true, EchoRequest: true, Headers: env.Headers}
	if !reflect.DeepEqual(env.Options, want) || fmt.Sprint(env.Headers, env.Ignored) != "&{RateLimit-Limit RateLimit-Remaining t} []" {
		t.Errorf("got %+v, %+v", env, env.Headers)
	}
}

func TestHonouredVariablesAreDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/from-envoy-ratelimit.md")
	if err != nil {
		t.Fatal(err)
	}
	env, _ := translate("", strings.Join(variables, "=1 ")+"=1 BACKEND_TYPE=redis REDIS_TYPE=sentinel")
	for _, name := range variables {
		if !slices.Contains(env.Ignored, name) && !strings.Contains(string(page), "`"+name+"`") {
			t.Errorf("%s is missing", name)
		}
	}
}
