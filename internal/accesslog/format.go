package accesslog

import "time"

// Auto is the format of a log that is told by its first lines.
const Auto = "auto"

// format is a kind of log.
type format struct {
	name string
	// template is a text format's, and is empty for JSON Lines.
	template string
	// required is the variable after which a text line may end or go its own way.
	required string
	// unescaped text has no backslash escapes.
	unescaped bool
	viaProxy  bool
	// marks are the fields that every request of a JSON format has.
	marks  []string
	fields map[string]target
	// headers is what a header's name follows, and costs a unit's.
	headers, costs string
}

// common, like the other templates, has $_ for what is not read.
const common = `$remote_addr $_ $remote_user [$time_local] "$request" $status $_ "$http_referer" "$http_user_agent" "$http_x_forwarded_for"`

var (
	seconds      = target{part: duration, unit: time.Second}
	milliseconds = target{part: duration, unit: time.Millisecond}
	user         = target{part: attribute, name: "user"}
	forwardedFor = target{part: header, name: "X-Forwarded-For"}
)

// variables are nginx's, and last two for the formats of Envoy and Traefik.
var variables = map[string]target{
	"time_local": {part: endTime}, "time_iso8601": {part: endTime}, "msec": {part: endTime}, "request_time": seconds,
	"remote_addr": {part: peer}, "remote_user": user, "status": {part: status},
	"request": {part: requestLine}, "request_method": {part: method}, "request_uri": {part: uri}, "uri": {part: rewritten},
	"args": {part: query}, "query_string": {part: query}, "host": {part: host}, "http_host": {part: host},
	"start_time": {part: startTime}, "duration_ms": milliseconds,
}

// formats are in the order in which they are tried.
var formats = []*format{
	{
		name: "traefik_common", unescaped: true, fields: variables,
		template: `$remote_addr $_ $remote_user [$start_time] "$request" $status $_ "$http_referer" "$http_user_agent" $_ "$_" "$_" ${duration_ms}ms`,
	},
	{name: "combined", template: common, required: "status", fields: variables},
	{name: "vhost_combined", template: "$host " + common, required: "status", fields: variables},
	{
		name: "envoy", required: "duration_ms", unescaped: true, viaProxy: true, fields: variables,
		template: `[$start_time] "$request" $status $_ $_ $_ $duration_ms $_ ` +
			`"$http_x_forwarded_for" "$http_user_agent" "$http_x_request_id" "$host" "$_"`,
	},
	// Caddy tells of a failed request a second time, in a line that has no size.
	{name: "caddy", marks: []string{"ts", "request.uri", "size"}, headers: "request.headers.", fields: map[string]target{
		"ts": {part: endTime}, "duration": seconds, "status": {part: status}, "user_id": user,
		"request.remote_ip": {part: peer}, "request.remote_addr": {part: peer},
		"request.method": {part: method}, "request.host": {part: host}, "request.uri": {part: uri},
	}},
	{name: "traefik", marks: []string{"StartUTC"}, headers: "request_", fields: map[string]target{
		"StartUTC": {part: startTime}, "Duration": {part: duration, unit: time.Nanosecond}, "DownstreamStatus": {part: status},
		"ClientAddr": {part: peer}, "ClientHost": forwardedFor, "ClientUsername": user,
		"RequestMethod": {part: method}, "RequestHost": {part: host}, "RequestPath": {part: uri},
	}},
	{name: "gitlab", marks: []string{"remote_ip", "path", "method"}, fields: map[string]target{
		"time": {part: endTime}, "duration_s": seconds, "status": {part: status}, "username": user,
		"remote_ip": {part: peer}, "method": {part: method}, "host": {part: host}, "path": {part: uri},
		"ua": {part: header, name: "User-Agent"},
	}},
	own,
}

// own is Weir's JSON Lines, and the base of any other that is read by a mapping.
var own = &format{name: "jsonl", headers: "request.headers.", costs: "cost.", fields: map[string]target{
	"time": {part: startTime}, "duration_ms": milliseconds, "status": {part: status}, "action": {part: action}, "cost": {part: cost},
	"request.method": {part: method}, "request.host": {part: host}, "request.uri": {part: uri}, "request.peer": {part: peer},
}}

// Formats lists the names that Options.Format takes.
func Formats() []string {
	names := []string{Auto}
	for _, f := range formats {
		names = append(names, f.name)
	}
	return names
}
