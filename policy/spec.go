package policy

// Spec is a policy as it is written. It has a field for each key of the YAML
// file, and takes the same text. The doc tags are the descriptions in Schema.
type Spec struct {
	TrustedProxies     []string                 `yaml:"trusted_proxies,nullable" doc:"Addresses and ranges whose forwarding headers are believed. Default: none."`
	IPv6Prefix         int                      `yaml:"ipv6_prefix" doc:"Leading bits that key an IPv6 address. Default: 56."`
	CaseSensitivePaths bool                     `yaml:"case_sensitive_paths" doc:"Every router behind this policy tells /login from /LOGIN. Default: rules and blocks meet a path in any letter case."`
	Headers            []string                 `yaml:"headers" doc:"Conventions for the response headers. Default: ietf."`
	TicketLifetime     string                   `yaml:"ticket_lifetime" doc:"How long a ticket that is not renewed can be settled. Default: 10m."`
	JWT                []JWTSpec                `yaml:"jwt,nullable" doc:"The issuers whose tokens are believed. The first token that verifies gives all the claims."`
	Attributes         map[string]AttributeSpec `yaml:"attributes,nullable" doc:"Strings that describe a request, beside the built-in method, host, path, ip and domain."`
	Lists              map[string]ListSpec      `yaml:"lists,nullable" doc:"Named lists of strings, for conditions."`
	Tables             map[string]TableSpec     `yaml:"tables,nullable" doc:"Named CSV files of limits, for limit_from."`
	Facts              map[string]string        `yaml:"facts,nullable" doc:"Named conditions, worked out at most once for each request."`
	Exempt             []FilterSpec             `yaml:"exempt,nullable" doc:"Requests that are admitted without being counted."`
	Block              []FilterSpec             `yaml:"block,nullable" doc:"Requests that are always refused, unless they are exempt."`
	Rules              []RuleSpec               `yaml:"rules,nullable" doc:"The limits. Every rule that matches a request counts it."`
	Seats              *SeatsSpec               `yaml:"seats" doc:"How many requests run at once in each process, and who waits when there are more."`
	Resources          []ResourceSpec           `yaml:"resources,nullable" doc:"Capacity that clients lease, and police themselves."`
}

// AttributeSpec declares an attribute. The zero value is one that the caller gives.
type AttributeSpec struct {
	Header  string       `yaml:"header" doc:"The request header to read."`
	Query   string       `yaml:"query" doc:"The query parameter to read."`
	Cookie  string       `yaml:"cookie" doc:"The cookie to read."`
	JWT     string       `yaml:"jwt" doc:"The claim to read from a verified token, such as sub or app.plan."`
	From    []SourceSpec `yaml:"from,short" doc:"Places to read, tried in order."`
	OneOf   string       `yaml:"one_of" doc:"A list of the values that count. With secret, it verifies an API key."`
	Trusted bool         `yaml:"trusted" doc:"The edge overwrites this value, so a client cannot choose it."`
	Secret  bool         `yaml:"secret" doc:"Never show or log the value."`
	Trim    bool         `yaml:"trim" doc:"Remove white space around the value."`
	Lower   bool         `yaml:"lower" doc:"Make the value lower case."`
}

// SourceSpec is a place in an HTTP request. Set one field.
type SourceSpec struct {
	Header string `yaml:"header" doc:"The request header to read."`
	Query  string `yaml:"query" doc:"The query parameter to read."`
	Cookie string `yaml:"cookie" doc:"The cookie to read."`
	JWT    string `yaml:"jwt" doc:"The claim to read from a verified token."`
}

// JWTSpec names an issuer of tokens. Set one of JWKS, Key, SecretEnv and SecretFile.
type JWTSpec struct {
	Issuer     string       `yaml:"issuer" doc:"The iss claim of its tokens."`
	Audience   []string     `yaml:"audience" doc:"A token's aud claim must hold one of these."`
	From       []SourceSpec `yaml:"from" doc:"Places to look for a token, in order. Default: the Authorization header."`
	JWKS       string       `yaml:"jwks" doc:"The URL or file of its JSON Web Key Set."`
	Key        string       `yaml:"key" doc:"A PEM file of public keys or certificates."`
	SecretEnv  string       `yaml:"secret_env" doc:"The environment variable that holds its HMAC secret."`
	SecretFile string       `yaml:"secret_file" doc:"A file of HMAC secrets, one on each line."`
}

// ListSpec is a named list: its Values and the lines of its File.
type ListSpec struct {
	Values []string `yaml:"values,short" doc:"The values."`
	File   string   `yaml:"file" doc:"A text file with one value on each line. A relative path starts at the policy file."`
}

// TableSpec is a CSV file with a row of limits for each value of an attribute.
type TableSpec struct {
	File      string `yaml:"file" doc:"A CSV file with a header. A relative path starts at the policy file."`
	Key       string `yaml:"key" doc:"The attribute whose value picks the row."`
	KeyColumn string `yaml:"key_column" doc:"The column of those values. Default: the one named as the attribute is."`
}

// FilterSpec is an entry of exempt or block.
type FilterSpec struct {
	Name        string `yaml:"name" doc:"Shown in metrics, logs and replies."`
	Description string `yaml:"description,nullable" doc:"A note for people."`
	When        string `yaml:"when" doc:"The CEL condition that picks the requests."`
	Header      string `yaml:"header" doc:"Exempt only requests that carry the secret in this header."`
	SecretEnv   string `yaml:"secret_env" doc:"The environment variable that holds the header's secret."`
	SecretFile  string `yaml:"secret_file" doc:"A file of the header's secrets, one on each line."`
	Until       string `yaml:"until" doc:"The last day, in UTC, or the instant at which this stops applying."`
}

// RuleSpec is an entry of rules.
type RuleSpec struct {
	Name        string   `yaml:"name" doc:"Shown in headers, metrics, logs and replies."`
	ID          string   `yaml:"id" doc:"Identifies the tally, so that a rename keeps it. Default: the name."`
	Description string   `yaml:"description,nullable" doc:"A note for people."`
	Action      []string `yaml:"action" doc:"Judge only the checks that name one of these actions. Default: only those that name none."`
	When        string   `yaml:"when" doc:"The CEL condition that picks the requests. Default: all of them."`
	By          []string `yaml:"by" doc:"The attributes that key the tally. Default: one tally for everybody."`
	IfMissing   string   `yaml:"if_missing" doc:"What to do when an attribute of the key is empty. Default: ip."`
	Unit        string   `yaml:"unit" doc:"What is counted. Default: requests."`

	Limit     []LimitSpec    `yaml:"limit" doc:"An amount and a period, such as 100/1m; a list of them; or unlimited."`
	LimitFrom LimitFromSpec  `yaml:"limit_from" doc:"Take the number of a rule's one limit from an attribute or a table."`
	Burst     string         `yaml:"burst" doc:"The whole capacity of a token bucket, for a rule with one limit."`
	Algorithm string         `yaml:"algorithm" doc:"How to count. Default: fixed_window, or token_bucket with a burst."`
	Align     string         `yaml:"align" doc:"Where windows begin. Default: first_hit, or calendar with a timezone."`
	Timezone  string         `yaml:"timezone" doc:"The IANA zone of calendar windows, such as Europe/Berlin. Default: UTC."`
	Overrides []OverrideSpec `yaml:"overrides,nullable" doc:"Other numbers on the same tally. The first that matches wins."`
	Replaces  []string       `yaml:"replaces,nullable" doc:"Rules that give way where this one is enforcing."`

	Concurrency string `yaml:"concurrency" doc:"In place of limit: how many may run at once."`
	Lease       string `yaml:"lease" doc:"How long a slot is held unless it is renewed. Default: 30s."`
	Dedupe      string `yaml:"dedupe" doc:"In place of limit: turn a job away while one with its key has not started, or not ended."`

	Cost        string   `yaml:"cost" doc:"A number, or a CEL expression of type int: the cost of a request that names none."`
	Settle      *bool    `yaml:"settle" doc:"The cost is an estimate, corrected when the request ends. Default: true for a unit other than requests."`
	CallerLimit bool     `yaml:"caller_limit" doc:"Let the caller name the limit, as an Envoy descriptor can."`
	Refunds     bool     `yaml:"refunds" doc:"Let the caller give units back."`
	CountOn     []string `yaml:"count_on" doc:"Count only the requests that end with one of these statuses, such as 401, 4xx or 500-504."`
	ClearOn     []string `yaml:"clear_on" doc:"A request that ends with one of these statuses clears its key."`
	Distinct    []string `yaml:"distinct" doc:"Count the different values of these attributes, in place of requests."`
	Ban         *BanSpec `yaml:"ban" doc:"Shut a key out after offences: for how long, or {for, after, within, scope}."`
	Warn        string   `yaml:"warn" doc:"Report the requests past this number, or this percentage of the limit."`
	Soft        string   `yaml:"soft" doc:"Hold the requests past this number, or this percentage of the limit."`
	MaxDelay    string   `yaml:"max_delay" doc:"The longest that soft holds a request. Default: 5s."`

	Counting       string `yaml:"counting" doc:"Where the tally is kept when the store is shared. Default: exact."`
	Mode           string `yaml:"mode" doc:"Default: enforce, or shadow with enforce_when or enforce_percent."`
	EnforceWhen    string `yaml:"enforce_when" doc:"Enforce a shadow rule where this CEL condition holds."`
	EnforcePercent string `yaml:"enforce_percent" doc:"Enforce a shadow rule for this share of its keys, from 0 to 100."`
	CountRefused   bool   `yaml:"count_refused" doc:"Count refused requests too."`
	OnStoreError   string `yaml:"on_store_error" doc:"While the store is out of reach: local (the default), allow, deny, or a share such as deny 25%."`
}

// LimitSpec is one limit. Its other fields take the place of the rule's.
type LimitSpec struct {
	Limit     string        `yaml:"limit,short" doc:"An amount and a period, such as 100/1m."`
	Burst     string        `yaml:"burst" doc:"The whole capacity of a token bucket."`
	Algorithm string        `yaml:"algorithm" doc:"How to count this limit."`
	Align     string        `yaml:"align" doc:"Where this limit's windows begin."`
	Timezone  string        `yaml:"timezone" doc:"The IANA zone of this limit's calendar windows."`
	LimitFrom LimitFromSpec `yaml:"limit_from" doc:"Take this limit's number from an attribute or a table."`
}

// LimitFromSpec is where a limit's number comes from. Set Attribute, or Table and Column.
type LimitFromSpec struct {
	Attribute string `yaml:"attribute,short" doc:"An attribute that holds the number, and that a client cannot choose."`
	Table     string `yaml:"table" doc:"A name under tables."`
	Column    string `yaml:"column" doc:"The column of that table."`
}

// BanSpec is a rule's ban.
type BanSpec struct {
	For    string `yaml:"for,short" doc:"How long a ban lasts, such as 1h."`
	After  string `yaml:"after" doc:"The number of offences that brings it. Default: the limit with count_on, or else 1."`
	Within string `yaml:"within" doc:"The window in which offences add up. Default: the rule's longest period."`
	Scope  string `yaml:"scope" doc:"Ban the key from the requests of this rule (the default), or from all."`
}

// OverrideSpec gives some of a rule's requests other numbers.
type OverrideSpec struct {
	Description string      `yaml:"description,nullable" doc:"A note for people."`
	When        string      `yaml:"when" doc:"The CEL condition that picks the requests."`
	Limit       []LimitSpec `yaml:"limit" doc:"Limits over the rule's periods, a bare number if it has one limit, or unlimited."`
	Concurrency string      `yaml:"concurrency" doc:"In a rule with concurrency: how many may run at once."`
	Burst       string      `yaml:"burst" doc:"The bucket's capacity. Default: the rule's, scaled with the limit."`
	Until       string      `yaml:"until" doc:"The last day, in UTC, or the instant at which this stops applying."`
}

// Limits is short for a list of limits with no settings of their own.
func Limits(limits ...string) []LimitSpec {
	specs := make([]LimitSpec, len(limits))
	for i, limit := range limits {
		specs[i].Limit = limit
	}
	return specs
}
