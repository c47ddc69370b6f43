package admin

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/limit"
)

type originsCollector []limit.Status

func (originsCollector) Describe(chan<- *prometheus.Desc)           {}
func (c originsCollector) Collect(metrics chan<- prometheus.Metric) { collectOrigins(metrics, c) }

func TestOriginMetrics(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(originsCollector{
		{Name: "php:9000", Limit: 12, InFlight: 11, Queued: 300, Overloaded: true, Overloads: 1, Shed: 70, Shapes: []limit.Group{{Name: "GET / ?s", Shed: 70}}},
		{Name: "php:9000", Limit: 4, InFlight: 1},
	})
	families, err := registry.Gather()
	require.NoError(t, err)
	values := map[string]float64{}
	for _, family := range families {
		require.Len(t, family.Metric, 1)
		m := family.Metric[0]
		require.Len(t, m.Label, 1)
		assert.Equal(t, "php:9000", m.Label[0].GetValue())
		values[family.GetName()] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
	}
	assert.Equal(t, map[string]float64{
		"caddy_cache_origin_limit": 16, "caddy_cache_origin_in_flight": 12, "caddy_cache_origin_queued": 300,
		"caddy_cache_origin_overloaded": 1, "caddy_cache_origin_overloads_total": 1, "caddy_cache_origin_shed_total": 70,
	}, values)
}
