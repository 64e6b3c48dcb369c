package suggest

import "testing"

func TestNearest(t *testing.T) {
	among := []string{"user", "path", "ip", "limit", "enforce_when", "Burst", "plant", "plans"}
	for word, want := range map[string]string{
		"usr": "user", "uesr": "user", "USER": "user", "users": "user", "paht": "path", "IP": "ip", "limits": "limit",
		"enforceWhen": "enforce_when", "burst": "Burst", "plan": "plans",
		"": "", "id": "", "rate": "", "something": "",
	} {
		if got := Nearest(word, among); got != want {
			t.Errorf("Nearest(%q) = %q, want %q", word, got, want)
		}
	}
}
