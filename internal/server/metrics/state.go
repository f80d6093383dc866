package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/gate/budget"
)

// State is the gateway at one moment.
type State struct {
	gate.Status
	Ready             bool
	CertificateExpiry time.Time
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("selectgate_"+name, help, labels, nil)
}

var (
	ready      = describe("ready", "1 while /readyz answers 200.")
	halted     = describe("halted", "1 while the whole gateway is halted.")
	expiry     = describe("certificate_expiry_timestamp_seconds", "When the certificate that clients see expires.")
	agentState = describe("agent_state", "1 for the state that the agent is in.", "agent", "state")
	sessions   = describe("sessions", "Open sessions.", "agent")
	running    = describe("calls_running", "Calls on the database.", "agent")
	waiting    = describe("calls_waiting", "Calls that wait for a max_running slot.", "agent")
	used       = describe("budget_used", "How much of a limit is in use, in its own unit; time is in seconds.", "agent", "limit")
	allowed    = describe("budget_limit", "The limit that selectgate_budget_used counts against.", "agent", "limit")
	up         = describe("database_up", "1 if the latest login to the database worked, and calls can read its catalog.", "database")
	lastError  = describe("database_last_error_timestamp_seconds", "When a login to the database, or a reading of its catalog, last failed, or 0.", "database")
)

// A stateCollector turns the present state into gauges, so an agent that is removed leaves none behind.
type stateCollector func() State

func (stateCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{ready, halted, expiry, agentState, sessions, running, waiting, used, allowed, up, lastError} {
		out <- desc
	}
}

func (read stateCollector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	state := read()
	gauge(ready, oneIf(state.Ready))
	gauge(halted, oneIf(state.Halted))
	gauge(expiry, float64(state.CertificateExpiry.Unix()))
	for _, db := range state.Databases {
		gauge(up, oneIf(db.State == "up"), db.Name)
		gauge(lastError, float64(max(db.LastErrorAt.Unix(), 0)), db.Name)
	}
	for _, agent := range state.Agents {
		usage := agent.Usage
		gauge(agentState, 1, agent.Name, agent.State)
		gauge(sessions, float64(usage.Connections.Used), agent.Name)
		gauge(running, float64(usage.Running.Used), agent.Name)
		gauge(waiting, float64(usage.Waiting), agent.Name)
		for _, limit := range []struct {
			key string
			budget.Gauge
			perUnit float64
		}{
			{"max_connections", usage.Connections, 1},
			{"max_running", usage.Running, 1},
			{"calls_per_minute", usage.Calls, 1},
			{"refusals_per_minute", usage.Refusals, 1},
			{"rows_per_hour", usage.Rows, 1},
			{"bytes_per_hour", usage.Bytes, 1},
			{"time_per_hour", usage.TimeMS, 1000},
			{"log_bytes_per_hour", usage.LogBytes, 1},
		} {
			gauge(used, float64(limit.Used)/limit.perUnit, agent.Name, limit.key)
			gauge(allowed, float64(limit.Limit)/limit.perUnit, agent.Name, limit.key)
		}
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
