package fetch

import "time"

// outgrow handles a body that has no room for n more bytes. If it can go on in
// slices, its readers follow it there.
func (f *Fetch) outgrow(n int) {
	r, size := &f.response, f.held.body.Size()
	if size+int64(n) > f.job.MaxObjectSize && r.Length < 0 {
		sliced := *r
		f.safely(func() { f.job.Judge.Outgrown(&sliced, size) })
		if sliced.Run != nil {
			f.publish(f.phase) // the clients that wait now read the start from memory
			*r = sliced
			f.held.run, f.held.backlog = r.Run, f.held.body.Divert(r.Pin.Close)
			f.held.body = nil
			f.advance(relayedBody)
			return
		}
	}
	f.stopKeeping(size + int64(n))
}

// writeRun is Write for a sliced body.
func (f *Fetch) writeRun(p []byte) (int, error) {
	backlog := f.held.backlog
	f.held.backlog = nil
	for _, written := range backlog {
		if _, err := f.held.run.Write(written); err != nil {
			return 0, err
		}
	}
	return f.held.run.Write(p)
}

// finishRun is finish for a sliced body.
func (f *Fetch) finishRun(err error) {
	f.mu.Lock()
	f.trailers = trailersIn(f.header)
	f.advance(ended)
	f.mu.Unlock()
	f.held.run.End(err) // this may wait for the disk
}

const (
	// A body is a download if it is over downloadSize, and has been arriving for downloadTime.
	downloadSize = 1 << 20
	downloadTime = time.Second
)

// reviewLease gives back the fleet's lease of a download. Other nodes cannot read
// the body until it is whole, so their clients would get nothing meanwhile.
func (f *Fetch) reviewLease() {
	if f.job.Claim == nil || f.held.unleased || !f.due(f.clock.headAt+downloadTime) {
		return
	}
	if max(f.response.Length, f.held.body.Size()) <= downloadSize {
		if f.response.Length < 0 {
			f.due(f.age() + downloadTime)
		}
		return
	}
	f.held.unleased = true
	f.safely(func() {
		leased := f.job.Ticket
		f.job.Ticket = f.job.Origin.Unleased()
		leased.Abort()
	})
}
