package envoyconfig

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/admin"
)

// variables are all of that service's settings.
var variables = strings.Fields(`
	HOST PORT DEBUG_HOST DEBUG_PORT GRPC_UDS GRPC_HOST GRPC_PORT GRPC_MAX_CONNECTION_AGE GRPC_MAX_CONNECTION_AGE_GRACE
	GRPC_SERVER_USE_TLS GRPC_SERVER_TLS_CERT GRPC_SERVER_TLS_KEY GRPC_CLIENT_TLS_CACERT GRPC_CLIENT_TLS_SAN LOG_LEVEL LOG_FORMAT

	CONFIG_TYPE FORCE_START_WITHOUT_INITIAL_CONFIG MERGE_DOMAIN_CONFIG HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED
	RUNTIME_ROOT RUNTIME_SUBDIRECTORY RUNTIME_APPDIRECTORY RUNTIME_IGNOREDOTFILES RUNTIME_WATCH_ROOT
	CONFIG_GRPC_XDS_NODE_ID CONFIG_GRPC_XDS_NODE_METADATA CONFIG_GRPC_XDS_SERVER_URL CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL
	CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS CONFIG_GRPC_XDS_SERVER_USE_TLS CONFIG_GRPC_XDS_CLIENT_TLS_CERT CONFIG_GRPC_XDS_CLIENT_TLS_KEY
	CONFIG_GRPC_XDS_SERVER_TLS_CACERT CONFIG_GRPC_XDS_SERVER_TLS_SAN XDS_CLIENT_BACKOFF_INITIAL_INTERVAL XDS_CLIENT_BACKOFF_MAX_INTERVAL
	XDS_CLIENT_BACKOFF_RANDOM_FACTOR XDS_CLIENT_BACKOFF_JITTER XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES

	SHADOW_MODE QUOTA_MODE RESPONSE_DYNAMIC_METADATA STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT
	LIMIT_RESPONSE_HEADERS_ENABLED LIMIT_LIMIT_HEADER LIMIT_REMAINING_HEADER LIMIT_RESET_HEADER
	BACKEND_TYPE CACHE_KEY_PREFIX EXPIRATION_JITTER_MAX_SECONDS LOCAL_CACHE_SIZE_IN_BYTES NEAR_LIMIT_RATIO

	REDIS_SOCKET_TYPE REDIS_TYPE REDIS_URL REDIS_AUTH REDIS_SENTINEL_AUTH REDIS_TLS REDIS_TLS_CLIENT_CERT REDIS_TLS_CLIENT_KEY
	REDIS_TLS_CACERT REDIS_TLS_SKIP_HOSTNAME_VERIFICATION REDIS_POOL_SIZE REDIS_POOL_ON_EMPTY_BEHAVIOR REDIS_TIMEOUT
	REDIS_PIPELINE_WINDOW REDIS_PIPELINE_LIMIT REDIS_CLUSTER_PIPELINE_PARALLELISM REDIS_HEALTH_CHECK_ACTIVE_CONNECTION
	REDIS_STARTUP_INITIAL_INTERVAL REDIS_STARTUP_MAX_INTERVAL REDIS_STARTUP_MAX_ELAPSED_TIME
	REDIS_PERSECOND REDIS_PERSECOND_SOCKET_TYPE REDIS_PERSECOND_TYPE REDIS_PERSECOND_URL REDIS_PERSECOND_POOL_SIZE REDIS_PERSECOND_AUTH
	REDIS_PERSECOND_TLS REDIS_PERSECOND_SENTINEL_AUTH REDIS_PERSECOND_PIPELINE_WINDOW REDIS_PERSECOND_PIPELINE_LIMIT
	REDIS_PERSECOND_CLUSTER_PIPELINE_PARALLELISM REDIS_PERSECOND_TIMEOUT REDIS_PERSECOND_POOL_ON_EMPTY_BEHAVIOR
	MEMCACHE_HOST_PORT MEMCACHE_MAX_IDLE_CONNS MEMCACHE_SRV MEMCACHE_SRV_REFRESH MEMCACHE_TLS MEMCACHE_TLS_CLIENT_CERT
	MEMCACHE_TLS_CLIENT_KEY MEMCACHE_TLS_CACERT MEMCACHE_TLS_SKIP_HOSTNAME_VERIFICATION

	USE_DOG_STATSD USE_DOG_STATSD_MOGRIFIERS USE_STATSD STATSD_HOST STATSD_PORT EXTRA_TAGS STATS_FLUSH_INTERVAL DISABLE_STATS
	USE_PROMETHEUS PROMETHEUS_ADDR PROMETHEUS_PATH PROMETHEUS_MAPPER_YAML PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS
	TRACING_ENABLED TRACING_SERVICE_NAME TRACING_SERVICE_NAMESPACE TRACING_SERVICE_INSTANCE_ID TRACING_EXPORTER_PROTOCOL TRACING_SAMPLING_RATE

	USE_CALENDAR_MONTH_RATE_LIMIT REDIS_CLOSE_CONNECTION_ON_READONLY_ERROR REDIS_AUTH_FILE SANITIZE_DESCRIPTOR_METRIC_DOTS`)

// Environment is that service's variables, in Weir's terms.
type Environment struct {
	Options
	// Flags are for "weir serve".
	Flags []Flag
	// Ignored names the variables that are set and have no effect.
	Ignored []string
}

// Flag is the value of a flag, and the variables that it came from.
type Flag struct{ Name, Value, From string }

// translator notes which variables are put to use.
type translator struct {
	Environment
	getenv func(string) string
	given  func(flag string) bool
	used   map[string]bool
	errs   []error
}

func newTranslator(dir string, getenv func(string) string) *translator {
	t := &translator{getenv: getenv, used: map[string]bool{}}
	t.Source = Source{Dir: dir, IgnoreDotFiles: t.flag("RUNTIME_IGNOREDOTFILES", false), Merge: t.flag("MERGE_DOMAIN_CONFIG", false)}
	t.CalendarMonths = t.flag("USE_CALENDAR_MONTH_RATE_LIMIT", false)
	if dir == "" {
		t.Dir = filepath.Join(t.text("RUNTIME_ROOT"), t.text("RUNTIME_SUBDIRECTORY"), cmp.Or(t.text("RUNTIME_APPDIRECTORY"), "config"))
		t.Beside = t.flag("RUNTIME_WATCH_ROOT", true)
	}
	return t
}

// ReadSource returns the files in dir, as the variables would have them read.
func ReadSource(dir string, getenv func(string) string) (Source, error) {
	t := newTranslator(dir, getenv)
	return t.Source, errors.Join(t.errs...)
}

// ReadEnvironment translates the variables for a server of the files in dir, or
// if that is "" of those under RUNTIME_ROOT. With neither it returns nil: the
// variables are somebody else's. A flag that is given already is left alone.
func ReadEnvironment(dir string, getenv func(string) string, given func(flag string) bool) (*Environment, error) {
	if dir == "" && strings.TrimSpace(getenv("RUNTIME_ROOT")) == "" {
		return nil, nil
	}
	t := newTranslator(dir, getenv)
	t.given = given
	t.answers()
	t.ports(dir == "")
	t.serverTLS()
	t.logging()
	t.store(dir == "")
	t.used["CONFIG_TYPE"] = getenv("CONFIG_TYPE") == "FILE"
	for _, name := range variables {
		if getenv(name) != "" && !t.used[name] {
			t.Ignored = append(t.Ignored, name)
		}
	}
	slices.Sort(t.Ignored)
	return &t.Environment, errors.Join(t.errs...)
}

// exact is for a value in which a space may count.
func (t *translator) exact(name string) string {
	t.used[name] = true
	return t.getenv(name)
}

func (t *translator) text(name string) string { return strings.TrimSpace(t.exact(name)) }

func (t *translator) flag(name string, preset bool) bool {
	b, err := strconv.ParseBool(cmp.Or(strings.ToLower(t.text(name)), strconv.FormatBool(preset)))
	if err != nil {
		t.fail("%s: write true or false", name)
	}
	return b
}

func (t *translator) fail(format string, args ...any) {
	t.errs = append(t.errs, fmt.Errorf(format, args...))
}

func (t *translator) set(flag, value, from string) {
	if value != "" {
		t.Flags = append(t.Flags, Flag{flag, value, from})
	}
}

// copy passes a variable on as it is.
func (t *translator) copy(flag, name string) {
	if !t.given(flag) {
		t.set(flag, t.text(name), name)
	}
}

func (t *translator) answers() {
	t.Shadow, t.QuotaMode = t.flag("SHADOW_MODE", false), t.flag("QUOTA_MODE", false)
	t.SpareOthers = t.flag("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT", false)
	t.EchoRequest = t.flag("RESPONSE_DYNAMIC_METADATA", false)
	if t.flag("LIMIT_RESPONSE_HEADERS_ENABLED", false) {
		t.Headers = &Headers{
			Limit:     cmp.Or(t.text("LIMIT_LIMIT_HEADER"), "RateLimit-Limit"),
			Remaining: cmp.Or(t.text("LIMIT_REMAINING_HEADER"), "RateLimit-Remaining"),
			Reset:     cmp.Or(t.text("LIMIT_RESET_HEADER"), "RateLimit-Reset"),
		}
	}
}

const loopback, debugPort = "127.0.0.1", "6070"

// ports opens the decision ports to every interface in a swapped deployment, which names no host and is called from others.
func (t *translator) ports(swapped bool) {
	host := loopback
	if swapped {
		host = "0.0.0.0"
	}
	t.address("http", "", host, "8080")
	t.debugPort()
	if !t.given("grpc") && t.text("GRPC_UDS") != "" {
		t.set("grpc", "unix:"+t.text("GRPC_UDS"), "GRPC_UDS")
	} else {
		t.address("grpc", "GRPC_", host, "8081")
	}
}

// debugPort is the admin port, unless others could reach it and it has no token. They then
// get the metrics, and the admin port, which can lift every limit, moves to the next on loopback.
func (t *translator) debugPort() {
	host := cmp.Or(strings.TrimSpace(t.getenv("DEBUG_HOST")), loopback)
	if admin.Loopback(host) || t.given("admin-token") || t.given("admin-token-file") {
		t.address("admin", "DEBUG_", loopback, debugPort)
		return
	}
	t.address("metrics", "DEBUG_", host, debugPort)
	if t.given("admin") {
		return
	}
	port := cmp.Or(t.text("DEBUG_PORT"), debugPort)
	if n, _ := strconv.Atoi(port); n > 0 && !t.given("metrics") {
		port = strconv.Itoa(n + 1)
	}
	t.set("admin", net.JoinHostPort(loopback, port), "DEBUG_PORT")
}

func (t *translator) address(flag, prefix, host, port string) {
	if !t.given(flag) {
		host, port = cmp.Or(t.text(prefix+"HOST"), host), cmp.Or(t.text(prefix+"PORT"), port)
		t.set(flag, net.JoinHostPort(strings.Trim(host, "[]"), port), prefix+"HOST or "+prefix+"PORT")
	}
}

func (t *translator) serverTLS() {
	if !t.flag("GRPC_SERVER_USE_TLS", false) {
		return
	}
	if !t.given("tls-cert") {
		if t.text("GRPC_SERVER_TLS_CERT") == "" {
			t.fail("GRPC_SERVER_USE_TLS needs GRPC_SERVER_TLS_CERT and GRPC_SERVER_TLS_KEY")
		}
		if !t.given("tls-ports") {
			t.set("tls-ports", "grpc", "GRPC_SERVER_USE_TLS")
		}
	}
	t.copy("tls-cert", "GRPC_SERVER_TLS_CERT")
	t.copy("tls-key", "GRPC_SERVER_TLS_KEY")
	t.copy("tls-client-ca", "GRPC_CLIENT_TLS_CACERT")
	t.copy("tls-client-san", "GRPC_CLIENT_TLS_SAN")
}

func (t *translator) logging() {
	t.copy("log-format", "LOG_FORMAT")
	if !t.given("log-level") {
		level := strings.ToLower(t.text("LOG_LEVEL"))
		nearest := map[string]string{"trace": "debug", "warning": "warn", "fatal": "error", "panic": "error"}
		t.set("log-level", cmp.Or(nearest[level], level), "LOG_LEVEL")
	}
}

// store leaves all of it alone under --store, so that no password goes to a server that it was not meant for.
func (t *translator) store(swapped bool) {
	backend := strings.ToLower(strings.TrimSpace(t.getenv("BACKEND_TYPE")))
	if t.given("store") {
		return
	}
	if t.used["BACKEND_TYPE"] = true; backend != "" && backend != "redis" {
		t.fail("BACKEND_TYPE: only redis is supported; name a Redis with --store URL, or pass --store memory to count on each server alone")
		return
	}
	if t.text("REDIS_URL") == "" {
		if swapped {
			t.fail("REDIS_URL is not set, and each server would admit the whole limit; set it, or pass --store memory if that is meant")
		}
		return
	}
	useTLS := t.flag("REDIS_TLS", false)
	t.set("store", t.redisURL(useTLS), "REDIS_URL")
	t.copy("store-prefix", "CACHE_KEY_PREFIX")
	t.credentials("store-", "REDIS_AUTH")
	if useTLS {
		t.copy("store-ca", "REDIS_TLS_CACERT")
		t.copy("store-cert", "REDIS_TLS_CLIENT_CERT")
		t.copy("store-key", "REDIS_TLS_CLIENT_KEY")
	}
}

func (t *translator) redisURL(useTLS bool) string {
	address, scheme := t.text("REDIS_URL"), "redis"
	if useTLS || strings.Contains(address, "rediss://") {
		scheme = "rediss"
	}
	// Any host of a list may be written as a URL.
	address = strings.NewReplacer("redis://", "", "rediss://", "").Replace(address)
	socket := strings.ToLower(t.text("REDIS_SOCKET_TYPE"))
	switch strings.ToLower(t.text("REDIS_TYPE")) {
	case "", "single":
		if socket == "unix" && !strings.Contains(address, ":") || strings.HasPrefix(address, "/") {
			return "unix://" + address
		}
	case "cluster":
		address = oneUser(address)
	case "sentinel":
		primary, sentinels, ok := strings.Cut(address, ",")
		if !ok {
			t.fail("REDIS_URL: for Sentinel, write the primary's name and then the sentinels, as in mymaster,host1:26379,host2:26379")
		}
		t.credentials("store-sentinel-", "REDIS_SENTINEL_AUTH")
		return scheme + "+sentinel://" + oneUser(sentinels) + "/" + strings.TrimSpace(primary)
	default:
		t.fail("REDIS_TYPE: write single, sentinel or cluster")
	}
	return scheme + "://" + address
}

// oneUser keeps the first host's user and password, which then serve for the whole list.
func oneUser(list string) string {
	hosts := strings.Split(list, ",")
	for i := 1; i < len(hosts); i++ {
		hosts[i] = hosts[i][strings.LastIndexByte(hosts[i], '@')+1:]
	}
	return strings.Join(hosts, ",")
}

// credentials reads "password" or "user:password".
func (t *translator) credentials(prefix, name string) {
	if t.given(prefix+"password") || t.given(prefix+"password-file") {
		return
	}
	user, password, both := strings.Cut(t.exact(name), ":")
	if !both {
		user, password = "", user
	}
	t.set(prefix+"password", password, name)
	if !t.given(prefix + "user") {
		t.set(prefix+"user", user, name)
	}
}
