// Package hostler runs net/http handlers and middleware on Hostler.
//
//	func init() { hostler.Handle(mux) }
//
//	func main() {}
//
// The host never calls main, so an app registers in init. Importing this package also replaces [http.DefaultTransport], so
// that [http.Get] calls out through the host.
package hostler

import (
	"net/http"

	"hostler/internal/abi"
	"hostler/internal/wire"
)

var (
	handler    = missing("the manifest uses this component as a handler, so call hostler.Handle in init")
	middleware = missing("the manifest uses this component as a layer, so call hostler.Middleware in init")
)

// Transport makes requests through the host, for an [http.Client] that needs one named.
var Transport http.RoundTripper = wire.Transport{}

func init() { http.DefaultTransport = Transport }

// Handle sets what answers when the component is a route's handler.
func Handle(h http.Handler) { handler = h }

// Middleware sets what runs when the component is a layer. The handler that wrap gets is the rest of the chain: a failure
// there is written as the host's response for it, and the request's deadline bounds the wait for its head.
func Middleware(wrap func(next http.Handler) http.Handler) {
	middleware = wrap(http.HandlerFunc(wire.Next))
}

func missing(remedy string) http.Handler {
	return http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(remedy) })
}

//go:wasmexport hostler:http/handler@0.1.0#handle
//go:nosplit
func handle(a, b, c, d, e, f, g, h, i, j, k, l, m uint32) *abi.Out {
	abi.Hold()
	return wire.Serve(handler, wire.Flat{a, b, c, d, e, f, g, h, i, j, k, l, m})
}

//go:wasmexport hostler:http/middleware@0.1.0#call
//go:nosplit
func call(a, b, c, d, e, f, g, h, i, j, k, l, m uint32) *abi.Out {
	abi.Hold()
	return wire.Serve(middleware, wire.Flat{a, b, c, d, e, f, g, h, i, j, k, l, m})
}
