package batch

import (
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestErrorsOfTCPAreThoseOfNet(t *testing.T) {
	c, client := tcpPair(t, NewPool(0))
	is := func(op string, cause, err error) {
		t.Helper()
		require.IsType(t, new(net.OpError), err)
		assert.Equal(t, op, err.(*net.OpError).Op)
		assert.ErrorIs(t, err, cause)
	}
	c.SetReadDeadline(longAgo)
	_, err := c.Read(make([]byte, 1))
	is("read", os.ErrDeadlineExceeded, err)
	c.SetReadDeadline(time.Time{})
	client.(*net.TCPConn).SetLinger(0)
	client.Close()
	_, err = c.Read(make([]byte, 1))
	is("read", syscall.ECONNRESET, err)
	_, err = c.Write([]byte("x"))
	is("write", syscall.EPIPE, err)
	_, err = c.Read(make([]byte, 1))
	assert.Equal(t, io.EOF, err)
}
