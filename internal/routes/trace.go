package routes

import "net/http"

// route is a later route, reduced to what decides a request's way.
type route struct {
	condition
	group     uint64 // one bit
	skippable bool   // its group may be used up for reasons that a trace cannot see
	terminal  bool
	steps     []step
}

// step is one handler of a route.
type step struct {
	guard      bool
	ends       bool
	refusal    string
	writes     access
	routes     []route
	afterwards [][]route // run on a response or an error, if at all
}

// Trace follows a request through the later routes without running them. It
// reports whether the request could meet a guard.
//
// If a rule that looks only at the URL is sure to turn the request away, Trace
// names the refusal. That belongs in the key, so that a rule added by a reload
// is not skipped by what was stored before.
func (p *Plan) Trace(r *http.Request) (guarded bool, refusal string) {
	if p.later == nil {
		return false, ""
	}
	t := trace{request: r}
	return t.routes(p.later) == meetsGuard, t.refusal
}

type result uint8

const (
	goesOn result = iota
	endsHere
	meetsGuard
)

// trace is what may have happened to a request so far.
type trace struct {
	request   *http.Request
	changed   access
	used      uint64 // groups
	maybeUsed uint64
	refusal   string
}

func (t *trace) routes(list []route) result {
	for i := range list {
		r := &list[i]
		if t.used&r.group != 0 {
			continue
		}
		holds := r.holds(t.request, t.changed)
		if holds != no && r.visitor {
			return meetsGuard
		}
		if r.captures {
			t.changed |= vars
		}
		switch {
		case holds == no:
		case holds == yes && !r.skippable && t.maybeUsed&r.group == 0:
			if outcome := t.enter(r); outcome != goesOn {
				return outcome
			}
		default:
			branch := *t
			outcome := branch.enter(r)
			if outcome == meetsGuard {
				return meetsGuard
			}
			t.merge(&branch, outcome)
		}
	}
	return goesOn
}

// merge takes in a branch that the request may or may not have taken.
func (t *trace) merge(branch *trace, outcome result) {
	if outcome == goesOn {
		t.changed |= branch.changed
		t.maybeUsed |= branch.used | branch.maybeUsed
	}
}

func (t *trace) enter(r *route) result {
	t.used |= r.group
	for i := range r.steps {
		s := &r.steps[i]
		if s.guard {
			return meetsGuard
		}
		outcome := t.routes(s.routes)
		for _, list := range s.afterwards {
			branch := trace{request: t.request, changed: everything, maybeUsed: t.used | t.maybeUsed}
			after := branch.routes(list)
			if after == meetsGuard {
				return meetsGuard
			}
			t.merge(&branch, after)
			if after == goesOn && outcome == endsHere {
				outcome = goesOn
			}
		}
		if s.ends {
			t.refusal = s.refusal
			return endsHere
		} else if outcome != goesOn {
			return outcome
		}
		t.changed |= s.writes
	}
	if r.terminal {
		return endsHere
	}
	return goesOn
}
