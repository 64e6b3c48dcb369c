// Package e2e drives the real weir program over loopback.
package e2e

import (
	"testing"

	"github.com/weir/weir/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }
