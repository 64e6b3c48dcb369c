// Package e2e drives the real weir program over loopback.
package e2e

import (
	"testing"

	_ "github.com/weir/weir/internal/cli" // A change to the program must void cached results.
	"github.com/weir/weir/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }
