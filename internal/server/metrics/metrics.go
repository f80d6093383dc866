// Package metrics describes a running gateway to Prometheus.
//
// A label's value is the name of a configured agent or database, or one of the gateway's own words. Nothing that a
// client sends ever becomes one, so a client can neither leak data here nor multiply the series.
package metrics

import (
	"iter"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/gate"
)

// Metrics are those of one gateway.
type Metrics struct {
	registry     *prometheus.Registry
	calls        *prometheus.CounterVec
	rows, bytes  *prometheus.CounterVec
	duration     *prometheus.HistogramVec
	failedLogins prometheus.Counter
	syncs        prometheus.Histogram

	mu     sync.Mutex
	series map[string]series
}

// New returns metrics that have counted nothing.
func New(version string) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with, byAgent := promauto.With(registry), []string{"agent"}
	with.NewGauge(prometheus.GaugeOpts{
		Name: "selectgate_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": version},
	}).Set(1)
	return &Metrics{
		registry: registry, series: map[string]series{},
		calls: with.NewCounterVec(prometheus.CounterOpts{
			Name: "selectgate_calls_total", Help: "Calls that have ended.",
		}, []string{"agent", "verdict", "rule", "outcome"}),
		rows:  with.NewCounterVec(prometheus.CounterOpts{Name: "selectgate_rows_total", Help: "Rows sent to clients."}, byAgent),
		bytes: with.NewCounterVec(prometheus.CounterOpts{Name: "selectgate_result_bytes_total", Help: "Bytes of results sent to clients."}, byAgent),
		duration: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "selectgate_call_duration_seconds", Help: "How long allowed calls ran, from their record to their last row.",
			Buckets: []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300},
		}, byAgent),
		failedLogins: with.NewCounter(prometheus.CounterOpts{Name: "selectgate_logins_failed_total", Help: "Logins that were turned away."}),
		syncs: with.NewHistogram(prometheus.HistogramOpts{
			Name: "selectgate_audit_sync_duration_seconds", Help: "How long syncs of the audit log took. Calls share them.",
			Buckets: []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, 1, 5},
		}),
	}
}

// Observer returns what a gate must be given for its calls to be counted.
func (m *Metrics) Observer() gate.Observer {
	return gate.Observer{Refused: m.refused, Finished: m.finished, LoginFailed: m.failedLogins.Inc}
}

func (m *Metrics) refused(agent string, rule classify.Rule) {
	m.calls.WithLabelValues(agent, "refused", string(rule), string(audit.Refused)).Inc()
}

func (m *Metrics) finished(agent string, outcome audit.Outcome) {
	series := m.seriesOf(agent)
	if outcome.Result == audit.OK {
		series.ok.Inc()
	} else {
		m.calls.WithLabelValues(agent, "allowed", outcome.Rule, string(outcome.Result)).Inc()
	}
	series.duration.Observe(outcome.Duration.Seconds())
	series.rows.Add(float64(outcome.Rows))
	series.bytes.Add(float64(outcome.Bytes))
}

// series are those that an agent's every call adds to. Keeping them spares it four lookups by label.
type series struct {
	ok, rows, bytes prometheus.Counter
	duration        prometheus.Observer
}

// The ways in which a call is known to end. Their series start at 0, since rate and increase do not
// see the count with which a series appears.
var (
	rules = []classify.Rule{
		classify.RuleParse, classify.RuleWrite, classify.RuleStatement, classify.RuleFunction, classify.RuleSetting, classify.RuleTable,
		classify.RuleColumn, classify.RuleArgument, classify.RuleDatabase, classify.RuleSize, classify.RuleRows, classify.RuleBytes, classify.RuleCost,
		classify.RuleTimeout, classify.RuleRate, classify.RuleBudget, classify.RuleHalted, classify.RuleAudit, classify.RuleUpstream,
	}
	endings = map[audit.Result][]classify.Rule{
		audit.Failed:    {"", classify.RuleUpstream},
		audit.Cancelled: {"", classify.RuleHalted},
		audit.TimedOut:  {classify.RuleTimeout},
		audit.Overflow:  {classify.RuleRows, classify.RuleBytes, classify.RuleBudget},
		audit.Truncated: {classify.RuleRows, classify.RuleBytes},
		audit.Refused:   {classify.RuleCost, classify.RuleRate, classify.RuleBudget},
	}
)

func (m *Metrics) seriesOf(agent string) series {
	m.mu.Lock()
	defer m.mu.Unlock()
	s, ok := m.series[agent]
	if !ok {
		s = series{
			ok:   m.calls.WithLabelValues(agent, "allowed", "", string(audit.OK)),
			rows: m.rows.WithLabelValues(agent), bytes: m.bytes.WithLabelValues(agent), duration: m.duration.WithLabelValues(agent),
		}
		m.series[agent] = s
		for _, rule := range rules {
			m.calls.WithLabelValues(agent, "refused", string(rule), string(audit.Refused))
		}
		for result, rules := range endings {
			for _, rule := range rules {
				m.calls.WithLabelValues(agent, "allowed", string(rule), string(result))
			}
		}
	}
	return s
}

// WatchLog adds the count of the audit log's failures, which can be over before a scrape sees them.
func (m *Metrics) WatchLog(log *audit.Log) {
	promauto.With(m.registry).NewCounterFunc(prometheus.CounterOpts{
		Name: "selectgate_audit_failures_total", Help: "Times that the audit log could not be written, or lost a file.",
	}, func() float64 { return float64(log.Failures()) })
}

// Synced counts one sync of the audit log.
func (m *Metrics) Synced(took time.Duration) { m.syncs.Observe(took.Seconds()) }

// Handler serves the metrics. At each scrape it asks for the agents' names and the gateway's state. It is called once.
func (m *Metrics) Handler(agents func() iter.Seq[string], state func() State) http.Handler {
	m.registry.MustRegister(stateCollector(state))
	serve := promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for agent := range agents() {
			m.seriesOf(agent)
		}
		serve.ServeHTTP(w, r)
	})
}
