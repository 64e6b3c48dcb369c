// Command weir checks, explains and serves an admission policy.
package main

import (
	"os"
	_ "time/tzdata" // Calendar windows must work in an image with no zone files.

	"github.com/weir/weir/internal/cli"
)

func main() { os.Exit(cli.Main()) }
