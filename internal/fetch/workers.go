package fetch

import "time"

// linger is how long a goroutine waits for another fetch.
const linger = 50 * time.Millisecond

// Workers hands fetches to goroutines that have just ended one. A new goroutine has
// to grow its stack several times on the way through Caddy's handlers, which is a
// twentieth of a miss. A nil Workers starts one for each fetch.
type Workers chan *Fetch

func (idle Workers) run(f *Fetch) {
	select {
	case idle <- f:
	default:
		go idle.work(f)
	}
}

func (idle Workers) work(f *Fetch) {
	f.run()
	if idle == nil {
		return
	}
	timer := time.NewTimer(linger)
	for {
		select {
		case next := <-idle:
			next.run()
			timer.Reset(linger)
		case <-timer.C:
			return
		}
	}
}
