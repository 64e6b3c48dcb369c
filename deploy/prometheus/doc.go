// Package prometheus holds Weir's alert rules, in alerts.yaml. Its tests play
// incidents to real engines, and give their metrics to promtool.
package prometheus
