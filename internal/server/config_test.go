package server

import (
	"runtime"
	"strings"
	"testing"
)

func TestDefaultState(t *testing.T) {
	inHome, known := map[string]string{
		"linux":  "/home/ann/.local/state/weir",
		"darwin": "/home/ann/Library/Application Support/weir",
	}[runtime.GOOS]
	if !known {
		t.Skip("no expected path for", runtime.GOOS)
	}
	t.Setenv("HOME", "/home/ann")
	for xdg, want := range map[string]string{"": inHome, "relative": inHome, "/var/ann": "/var/ann/weir"} {
		t.Setenv("XDG_STATE_HOME", xdg)
		if got, err := DefaultState(); got != want || err != nil {
			t.Errorf("with XDG_STATE_HOME=%s: %q, %v; want %q", xdg, got, err, want)
		}
	}

	t.Setenv("HOME", "")
	t.Setenv("XDG_STATE_HOME", "")
	if got, err := DefaultState(); err == nil || !strings.Contains(err.Error(), "--state") {
		t.Errorf("with no home: %q, %v", got, err)
	}
}
