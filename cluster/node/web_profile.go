package node

import (
	"cmp"
	"io"
	"net/http"
	"net/http/pprof"
	"runtime"
	"strconv"
	"time"

	"github.com/imagomq/imago/protocol"
)

const maxProfileSeconds = 300

// profile serves the runtime's profiles, one at a time. It leaves out the command line, which may
// hold a secret.
func (w *web) profile(out http.ResponseWriter, v visit) {
	name, query := v.PathValue("profile"), v.URL.Query()
	seconds, err := strconv.Atoi(cmp.Or(query.Get("seconds"), "10"))
	if err != nil || seconds < 1 || seconds > maxProfileSeconds {
		refuse(out, protocol.Syntax.Errorf("seconds must be a whole number from 1 to %d", maxProfileSeconds))
		return
	}
	if !w.profiling.TryLock() {
		refuse(out, protocol.Unavailable.Errorf("another profile is being taken; wait for it"))
		return
	}
	defer w.profiling.Unlock()

	// Contention is sampled only while it is asked for, as sampling slows every lock.
	handler, timed := pprof.Handler(name), true
	switch name {
	case "":
		_, _ = io.WriteString(out, "profile (CPU), mutex, block and trace run for ?seconds=10.\nheap, allocs and goroutine answer at once.\n")
		return
	case "profile":
		handler = http.HandlerFunc(pprof.Profile)
	case "trace":
		handler = http.HandlerFunc(pprof.Trace)
	case "mutex":
		defer runtime.SetMutexProfileFraction(runtime.SetMutexProfileFraction(10))
	case "block":
		runtime.SetBlockProfileRate(int(10 * time.Microsecond))
		defer runtime.SetBlockProfileRate(0)
	default:
		timed = false
	}
	request := v.Clone(v.Context())
	if timed {
		query.Set("seconds", strconv.Itoa(seconds))
		request.URL.RawQuery = query.Encode()
	}
	handler.ServeHTTP(out, request)
}
