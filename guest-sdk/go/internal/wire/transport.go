package wire

import (
	"net/http"
	"runtime"

	"hostler/internal/abi"
)

//go:wasmimport hostler:http/outbound@0.1.0 start
func outboundStart(a, b, c, d, e, f, g, h, i, j, k, l, m uint32, hasTimeout bool, millis uint32, out *abi.Out)

//go:wasmimport hostler:http/outbound@0.1.0 [static]pending.wait
func outboundWait(pending uint32, out *abi.Out)

// As many requests as the host has on their way at once. More wait here.
var slots = make(chan struct{}, 64)

// Transport makes requests through the host.
type Transport struct{}

func (Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	slots <- struct{}{}
	defer func() { <-slots }()
	pending, err := start(r)
	if err != nil {
		return nil, err
	}
	// A wait stops every goroutine, so the others first get to start their requests.
	runtime.Gosched()
	response, err := abi.Try(func(out *abi.Out) { outboundWait(pending, out) }, Response.Lift)
	if err != nil {
		return nil, err
	}
	response.Request = r
	return response, nil
}

func start(r *http.Request) (uint32, error) {
	err := r.Context().Err()
	if r.URL.Scheme != "http" && r.URL.Scheme != "https" {
		err = &abi.Error{Code: abi.Invalid, Detail: "the URL's scheme is not http or https"}
	}
	if err != nil {
		if r.Body != nil {
			r.Body.Close()
		}
		return 0, err
	}
	var loan abi.Loan
	defer loan.End()
	f, err := lowerRequest(&loan, r, r.URL.Scheme == "https", r.URL.Host)
	if err != nil {
		return 0, err
	}
	hasTimeout, millis := timeout(r.Context())
	return abi.Try(func(out *abi.Out) {
		outboundStart(f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7], f[8], f[9], f[10], f[11], f[12], hasTimeout, millis, out)
	}, abi.Same[uint32])
}
