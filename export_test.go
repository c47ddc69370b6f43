package breakwater

import "github.com/breakwater-cache/breakwater/internal/routes"

// TakeOutGuardCheck makes the running handlers forget their guards, to show
// that the differential test notices.
func TakeOutGuardCheck() {
	for _, a := range running.all() {
		for _, h := range a.handlers {
			h.plan = &routes.Plan{Maps: h.plan.Maps, FixedOutputs: h.plan.FixedOutputs}
		}
	}
}
