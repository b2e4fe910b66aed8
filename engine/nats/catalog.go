package nats

// catalog is all the streams at one time. It never changes.
type catalog struct {
	stale  <-chan struct{}
	byName map[string]*stream
	claims tree[*stream]
}

func (c *catalog) current() bool {
	if c == nil {
		return false
	}
	select {
	case <-c.stale:
		return false
	default:
		return true
	}
}

// streams returns a catalog that reflects every change that has been acknowledged.
func (s *Server) streams() *catalog {
	if c := s.catalog.Load(); c.current() {
		return c
	}
	s.catalogMu.Lock()
	defer s.catalogMu.Unlock()
	old := s.catalog.Load()
	if old.current() {
		return old
	}
	next := &catalog{stale: s.broker.TopicsChanged(), byName: map[string]*stream{}}
	for _, t := range s.broker.Topics() {
		var st *stream
		if old != nil {
			st = old.byName[streamName(t.Name)]
		}
		if st == nil || st.definition != t.Definition() {
			st = newStream(t)
		}
		if st == nil {
			continue
		}
		next.byName[st.name] = st
		for _, subject := range st.config.Subjects {
			next.claims.add(subject, st)
		}
	}
	s.catalog.Store(next)
	return next
}

// chooseClaimant keeps a topic that is made later from taking a subject away from a stream.
func chooseClaimant(claimants []*stream) (chosen *stream) {
	for _, st := range claimants {
		if chosen == nil || st.declared && (!chosen.declared || st.definition.Created.Before(chosen.definition.Created)) {
			chosen = st
		}
	}
	return chosen
}
