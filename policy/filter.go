package policy

import (
	"crypto/sha256"
	"slices"
	"strings"
	"time"
)

func (c *compiler) filter(at place, kind string, spec FilterSpec) *Filter {
	at = at.about(kind, spec.Name)
	c.name(at, spec.Name)
	f := &Filter{Name: spec.Name, Position: at.position(), Until: c.until(at, spec.Until)}
	if given(spec.Header, spec.SecretEnv, spec.SecretFile) > 0 {
		c.bypass(at, kind, f, spec)
		return f
	}
	f.When = c.requiredCondition(at, spec.When)
	if kind == "exempt" {
		reads := f.When.Reads()
		c.requireTrust(at.key("when"), reads, "exempt itself")
		picksCallers := slices.ContainsFunc(reads, func(slot int) bool { return slot == SlotIP || slot >= len(builtIn) })
		if picksCallers && !slices.Contains(reads, SlotPath) && spec.Until == "" {
			c.warn(at.key("when"), "these callers have no limit anywhere, for good, so a loop in one of them is an outage; "+
				"give them a higher limit with an override, or end the exemption with until")
		}
	}
	return f
}

func (c *compiler) bypass(at place, kind string, f *Filter, spec FilterSpec) {
	switch {
	case kind != "exempt":
		c.fail(at, "only an exemption takes a header and a secret; to block by a header, declare it under attributes and write a when")
	case spec.Header == "":
		c.fail(at, "there is a secret but no header to carry it; add one, such as \"header: X-Bypass\"")
	case spec.SecretEnv == "" && spec.SecretFile == "":
		c.fail(at.key("header"), "any client can send a header; add secret_env or secret_file, with the value that it must have")
	default:
		f.Header, f.When = c.source(at, SourceSpec{Header: spec.Header}).Header, c.condition(at, "when", spec.When)
		for _, secret := range c.secrets(at, spec.SecretEnv, spec.SecretFile) {
			f.Secrets = append(f.Secrets, sha256.Sum256([]byte(secret)))
		}
	}
}

// until reads the end of an exception. A date includes its whole day.
func (c *compiler) until(in place, text string) time.Time {
	if text == "" && !in.has("until") {
		return time.Time{}
	}
	at, text := in.key("until"), strings.ToUpper(strings.TrimSpace(text))
	end, err := time.Parse("2006-1-2", strings.NewReplacer("/", "-", ".", "-").Replace(text))
	if err == nil {
		end = end.AddDate(0, 0, 1)
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00"} {
		if err != nil {
			end, err = time.Parse(layout, strings.NewReplacer(" UTC", "Z", " +", "+", " -", "-", " ", "T").Replace(text))
		}
	}
	if err != nil {
		c.fail(at, "until must be a date with the year first, such as 2027-03-31, or a time with its zone, such as 2027-03-31T18:00:00Z")
	} else if end.Before(time.Now()) {
		c.warn(at, "until has passed, so this entry no longer applies; remove it, or give it a new date")
	}
	return end
}
