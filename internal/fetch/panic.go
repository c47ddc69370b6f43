package fetch

import (
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"

	"go.uber.org/zap"
)

// safely calls code from outside this package, and reports whether it returned.
// A panic must not cut a change of phase short, and on a timer's or a
// transport's goroutine it would end the process.
func (f *Fetch) safely(call func()) (returned bool) {
	defer f.recoverPanic()
	call()
	return true
}

// recoverPanic stops a panic and logs it. It must be deferred.
func (f *Fetch) recoverPanic() {
	cause := recover()
	if cause == nil {
		return
	}
	if err, isError := cause.(error); !isError || !errors.Is(err, http.ErrAbortHandler) { // a handler that aborts has logged why
		f.job.Logger.Error("a handler panicked during a fetch", zap.String("cause", fmt.Sprint(cause)), zap.ByteString("stack", debug.Stack()))
	}
}
