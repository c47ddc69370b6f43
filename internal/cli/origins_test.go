package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/limit"
)

func TestDescribeOrigins(t *testing.T) {
	origins := make([]admin.OriginStats, 10)
	origins[0].Status = limit.Status{
		Name: "php:9000", Limit: 12, InFlight: 11, Queued: 300, Overloaded: true, Shed: 7000,
		Shapes: []limit.Group{{Name: "GET / ?\x1b[2J", Shed: 6900}},
	}
	var text strings.Builder
	describeOrigins(page{&text}, origins, 12)
	lines := strings.Split(strings.TrimSpace(text.String()), "\n")
	assert.Equal(t, "  php:9000\tOVERLOADED: limit 12, 11 in flight, 300 queued, 7,000 shed", lines[1])
	assert.Equal(t, "    6,900 shed\tshape "+`"GET / ?\x1b[2J"`, lines[2])
	assert.Equal(t, "  and 2 more", lines[len(lines)-1])
}
