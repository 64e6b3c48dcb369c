package cli

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/server"
)

const defaultAdmin = "127.0.0.1:6070"

// registerOperation adds the flags by which a server is watched and steered.
func (o *serveOptions) registerOperation(cmd *cobra.Command) {
	parsedFlag(cmd, &o.Admin, parseAddress, "admin", "ADDR", defaultAdmin, "address of the dashboard, the admin API and the metrics, or off")
	o.secretFlag(cmd, &o.AdminToken, "admin-token", "`TOKEN` for the dashboard and the admin API, needed beyond loopback")
	parsedFlag(cmd, &o.Metrics, parseAddress, "metrics", "ADDR", server.Off, "address of only the metrics and the health check, or off")
	cmd.Flags().StringVar(&o.Candidate, "candidate", "", "policy `FILE` or directory to run in shadow beside --policy, and compare with it")
	cmd.Flags().StringVar(&o.Node, "node-name", "", "`NAME` of this server on the dashboard (default: host and port)")
	choiceFlag(cmd, &o.decisionLog, "decision-log", "decisions that are logged: those over some limit, if only in shadow; all; or none", "over", "all", "off")
	parsedFlag(cmd, &o.DecisionLog.PerSecond, parseLogRate, "decision-log-rate", "N", "10", "most lines a second of each class of decision")
}

func parseLogRate(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > 10_000 {
		return 0, errors.New("write a whole number from 1 to 10000")
	}
	return n, nil
}

func (o *serveOptions) completeOperation() error {
	if o.DecisionLog.All = o.decisionLog == "all"; o.decisionLog == "off" {
		o.DecisionLog.PerSecond = 0
	}
	if o.Candidate != "" {
		if _, err := os.Stat(o.Candidate); err != nil {
			return fmt.Errorf("--candidate: %w", err)
		}
	}
	if o.AdminToken != "" && strings.TrimSpace(o.AdminToken) == strings.TrimSpace(o.Token) {
		return errors.New("--admin-token is the same as --token, so every caller could lift every limit; give operators one of their own")
	}
	return o.CheckAdmin()
}
