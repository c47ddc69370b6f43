package keys

// Scope is what all of a builder's keys begin with.
func (b *Builder) Scope() string { return string(b.scope[:]) }

// ScopeOf returns the Scope of the builder that made a key.
func ScopeOf(id string) string { return id[:min(len(id), scopeLength)] }
