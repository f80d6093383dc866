package metrics

import (
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/selectgate/selectgate/internal/evidence/ship/cursor"
)

var (
	lagRecords    = describe("audit_otlp_lag_records", "Signed records that the receiver has not yet taken.")
	lagSeconds    = describe("audit_otlp_lag_seconds", "The age of the oldest such record; infinite if the log or the cursor cannot be read.")
	shipStopped   = describe("audit_otlp_stopped", "1 while shipping waits for a reload, after a refusal that must not be retried.")
	shipRejected  = describe("audit_otlp_rejected_records", "Records that the receiver left out of a partial success.")
	shipShortened = describe("audit_otlp_shortened_records", "Records that the receiver took only in a shortened form.")
)

// WatchShipping adds the series of audit.otlp, for as long as the log of a state folder is shipped.
func (m *Metrics) WatchShipping(stateDir string) {
	m.registry.MustRegister(shippingCollector(stateDir))
}

// A shippingCollector reads the disk and not the shipper, so that one which is stuck shows too.
type shippingCollector string

func (shippingCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{lagRecords, lagSeconds, shipStopped, shipRejected, shipShortened} {
		out <- desc
	}
}

func (stateDir shippingCollector) Collect(out chan<- prometheus.Metric) {
	if saved, err := cursor.Load(string(stateDir)); err == nil && !saved.Active {
		return
	}
	gauge := func(desc *prometheus.Desc, value float64) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value)
	}
	lag, err := cursor.Measure(string(stateDir), time.Now())
	if err != nil {
		gauge(lagSeconds, math.Inf(1))
		return
	}
	gauge(lagRecords, float64(lag.Records))
	gauge(lagSeconds, lag.Age.Seconds())
	gauge(shipStopped, oneIf(lag.Stopped))
	gauge(shipRejected, float64(lag.Rejected))
	gauge(shipShortened, float64(lag.Shortened))
}
