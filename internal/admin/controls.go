package admin

import (
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/policy"
)

// Control is a control in force, with what it does in words and as YAML for the policy file.
type Control struct {
	weir.Control
	Effect string `json:"effect"`
	YAML   string `json:"yaml"`
}

func (a *Admin) controls() (list []Control) {
	for _, c := range a.Engine.Controls() {
		list = append(list, a.describe(c))
	}
	return list
}

func (a *Admin) describe(c weir.Control) Control {
	var effect, body string
	switch p := a.Engine.Policy(); {
	case c.Kind == weir.Emergency:
		effect, body = "adds "+strings.Join(addedBy(c, p), ", "), strings.TrimRight(strings.TrimPrefix(c.Entries, "\uFEFF"), "\r\n")+"\n"
	case c.Kind == weir.KeyLimit:
		effect, body = fmt.Sprintf("%s allows %s to %s", c.Rule, c.Limit, keyText(c.Key)), overrideYAML(c, p)
	case c.Rule == "":
		effect, body = "everything is in shadow", shadowYAML(c, p)
	default:
		effect, body = c.Rule+" is in shadow", shadowYAML(c, p)
	}
	head := fmt.Sprintf("# Control %s, until %s: %s\n", c.ID, c.Expires.UTC().Format(time.RFC3339), strconv.Quote(c.Reason))
	return Control{c, effect, head + body}
}

func addedBy(c weir.Control, p *policy.Policy) (names []string) {
	add := func(kind, name string, at policy.Position) {
		if strings.HasSuffix(at.File, c.ID) {
			names = append(names, kind+" "+name)
		}
	}
	for _, f := range p.Exempt.List {
		add("exemption", f.Name, f.Position)
	}
	for _, f := range p.Block.List {
		add("block", f.Name, f.Position)
	}
	for _, r := range p.Rules {
		add("rule", r.Name, r.Position)
	}
	if names == nil {
		return []string{"nothing"}
	}
	return names
}

func keyText(key []weir.Attribute) string {
	var parts []string
	for _, a := range key {
		parts = append(parts, a.Name+"="+strconv.Quote(a.Value))
	}
	if parts == nil {
		return "everybody"
	}
	return strings.Join(parts, " ")
}

func shadowYAML(c weir.Control, p *policy.Policy) (text string) {
	for _, f := range p.Block.List {
		if c.Rule == "" || c.Rule == f.Name {
			text += "# A block has no mode: remove the block " + f.Name + ".\n"
		}
	}
	var rules string
	for _, r := range p.Rules {
		if (c.Rule == "" || c.Rule == r.Name) && r.Mode != policy.Off {
			rules += "  - name: " + Scalar(r.Name) + "\n    mode: shadow\n"
			if len(r.Replaces) > 0 {
				rules += "    # Unlike the control, this hands its traffic to the rules that it replaces.\n"
			}
			if r.EnforceWhen != nil || r.EnforcePercent > 0 {
				rules += "    # Remove its enforce_when and enforce_percent too.\n"
			}
		}
	}
	if rules != "" {
		text += "# Merge into the rule of the same name.\nrules:\n" + rules
	}
	return text
}

func overrideYAML(c weir.Control, p *policy.Policy) string {
	text := "# Merge into the rule of the same name, ahead of its other overrides.\n"
	var tests []string
	for _, r := range p.Rules {
		// Where the address stands in for an empty attribute, those who have one are other keys.
		for i, slot := range r.By {
			if name := p.Attributes[slot].Name; r.Name == c.Rule && i < len(c.Key) && c.Key[i].Name != name {
				tests = append(tests, name+` == ""`)
			}
		}
	}
	for _, a := range c.Key {
		test := a.Name + " == " + strconv.Quote(a.Value)
		if ip, err := netip.ParseAddr(a.Value); err == nil && a.Name == "ip" && ip.Is6() {
			test = fmt.Sprintf("ip.inRange(%q)", netip.PrefixFrom(ip, p.IPv6Prefix).Masked())
		} else if a.Name == "path" && !p.CaseSensitivePaths { // The key has no letter case, and == raises a limit only for its own.
			test = fmt.Sprintf("path.matches(%q)", "(?i)^"+regexp.QuoteMeta(a.Value)+"$")
		}
		if slot, ok := p.Slots[a.Name]; ok && p.Attributes[slot].Secret {
			text += "# " + a.Name + " is secret, and was not kept: write its value in.\n"
		}
		tests = append(tests, test)
	}
	if tests == nil {
		tests = []string{"true"}
	}
	limits := strings.Split(c.Limit, ", ")
	for i := range limits {
		limits[i] = Scalar(limits[i])
	}
	limit := strings.Join(limits, ", ")
	if len(limits) > 1 {
		limit = "[" + limit + "]"
	}
	return text + fmt.Sprintf("rules:\n  - name: %s\n    overrides:\n      - when: %s\n        limit: %s\n        description: %s\n",
		Scalar(c.Rule), Scalar(strings.Join(tests, " && ")), limit, Scalar(c.Reason))
}

// Scalar quotes text for YAML, on one line, so that it can only be read as that text.
func Scalar(text string) string {
	if strings.Contains(text, `"`) && !strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return "'" + strings.ReplaceAll(text, "'", "''") + "'"
	}
	return strconv.Quote(text)
}
