package wire

import (
	"errors"
	"net/http"

	"hostler/internal/abi"
)

//go:wasmimport hostler:http/next@0.1.0 run
func nextRun(a, b, c, d, e, f, g, h, i, j, k, l, m uint32, hasTimeout bool, millis uint32, out *abi.Out)

//go:wasmimport hostler:http/next@0.1.0 answer
func nextAnswer(code, detail, detailLen uint32, out *abi.Out)

//go:wasmimport hostler:http/realtime@0.1.0 upgrade
func upgrade(out *abi.Out)

// Upgrade is the kind of connection that the request asks for.
func Upgrade() abi.Option[uint8] { return abi.Get(upgrade, abi.Same[abi.Option[uint8]]) }

// Next is the rest of a middleware's chain.
func Next(w http.ResponseWriter, r *http.Request) {
	var loan abi.Loan
	defer loan.End()
	var response *http.Response
	f, err := lowerRequest(&loan, r, r.TLS != nil, r.Host)
	if _, isTooLarge := errors.AsType[*http.MaxBytesError](err); isTooLarge {
		err = &abi.Error{Code: abi.TooLarge}
	} else if err == nil {
		hasTimeout, millis := timeout(r.Context())
		response, err = abi.Try(func(out *abi.Out) {
			nextRun(f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7], f[8], f[9], f[10], f[11], f[12], hasTimeout, millis, out)
		}, Response.Lift)
	}
	if err != nil {
		failure := loan.Error(err)
		response = abi.Get(func(out *abi.Out) { nextAnswer(uint32(failure.Case), failure.Start, failure.Len, out) }, Response.Lift)
	}
	if response.StatusCode != http.StatusOK || response.Header["Content-Type"] != nil || !Upgrade().IsSome {
		Relay(w, response)
	} else if err := Open(w, response); err != nil {
		panic(err)
	}
}
