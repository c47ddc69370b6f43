package servers

import (
	"net"
	"sync"
	"time"
)

// Link stands for the network between a client and a server on loopback.
type Link struct {
	// Address is what the client connects to.
	Address string

	server string
	delay  time.Duration

	mu     sync.Mutex
	cut    bool
	silent bool
	conns  map[net.Conn]bool
}

// NewLink starts a link to a server. Bytes take delay to cross it, in each direction.
func NewLink(t Owner, server string, delay time.Duration) *Link {
	listener, err := net.Listen("tcp", Loopback(Port()))
	Must(t, err)
	l := &Link{Address: listener.Addr().String(), server: server, delay: delay, conns: map[net.Conn]bool{}}
	t.Cleanup(func() {
		_ = listener.Close()
		l.Cut()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go l.carry(client)
		}
	}()
	return l
}

// Cut closes the link's connections, and each new one, until Mend.
func (l *Link) Cut() { l.reset(true) }

// Silence loses all bytes until Mend, and tells neither end.
func (l *Link) Silence() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.silent = true
}

// Mend makes the link work again, for new connections.
func (l *Link) Mend() { l.reset(false) }

func (l *Link) reset(cut bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for conn := range l.conns {
		_ = conn.Close()
	}
	l.cut, l.silent = cut, false
}

func (l *Link) carry(client net.Conn) {
	defer client.Close()
	l.mu.Lock()
	cut := l.cut
	l.conns[client] = true
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.conns, client)
	}()
	if cut {
		return
	}
	server, err := net.Dial("tcp", l.server)
	if err != nil {
		return
	}
	go l.pass(server, client)
	l.pass(client, server)
}

// pass copies one direction, and closes its end afterwards.
func (l *Link) pass(to, from net.Conn) {
	defer to.Close()
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		l.mu.Lock()
		silent := l.silent
		l.mu.Unlock()
		if silent {
			continue
		}
		<-time.After(l.delay)
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
