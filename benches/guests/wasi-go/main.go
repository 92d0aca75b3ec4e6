// A plain wasi:http 0.2 hello. It makes the calls that wit-bindgen's bindings do, without needing that tool. It leaves out
// net/http, so that a fresh instance starts as fast as Go can.
package main

import (
	"structs"
	"unsafe"
)

// Large enough for any of these calls' results. The value of those that have one is a handle.
type result struct {
	_       structs.HostLayout
	isError bool
	handle  uint32
	_       [5]uint64
}

//go:wasmimport wasi:http/types@0.2.12 [resource-drop]incoming-request
func dropRequest(request uint32)

//go:wasmimport wasi:http/types@0.2.12 [constructor]fields
func newFields() uint32

//go:wasmimport wasi:http/types@0.2.12 [method]fields.append
func appendField(fields uint32, name, value string, out *result)

//go:wasmimport wasi:http/types@0.2.12 [constructor]outgoing-response
func newResponse(fields uint32) uint32

//go:wasmimport wasi:http/types@0.2.12 [method]outgoing-response.body
func responseBody(response uint32, out *result)

//go:wasmimport wasi:http/types@0.2.12 [static]response-outparam.set
func setResponse(outparam uint32, isError bool, response, a uint32, b uint64, c, d, e, f uint32)

//go:wasmimport wasi:http/types@0.2.12 [method]outgoing-body.write
func bodyStream(body uint32, out *result)

//go:wasmimport wasi:http/types@0.2.12 [static]outgoing-body.finish
func finishBody(body uint32, hasTrailers bool, trailers uint32, out *result)

//go:wasmimport wasi:io/streams@0.2.12 [method]output-stream.blocking-write-and-flush
func writeStream(stream uint32, data string, out *result)

//go:wasmimport wasi:io/streams@0.2.12 [resource-drop]output-stream
func dropStream(stream uint32)

// Only the WASI adapter allocates here: its stack and its state, a page each.
var (
	pages [3][64 << 10 / 8]uint64
	used  int
)

//go:wasmexport cabi_realloc
//go:nosplit
func realloc(_, _, _, _ uint32) unsafe.Pointer {
	used++
	return unsafe.Pointer(&pages[used-1])
}

func (r *result) take() uint32 {
	if r.isError {
		panic("a call to the host failed")
	}
	return r.handle
}

//go:wasmexport wasi:http/incoming-handler@0.2.12#handle
func handle(request, outparam uint32) {
	var out result
	dropRequest(request)
	fields := newFields()
	appendField(fields, "content-type", "text/plain", &out)
	response := newResponse(fields)
	responseBody(response, &out)
	body := out.take()
	setResponse(outparam, false, response, 0, 0, 0, 0, 0, 0)
	bodyStream(body, &out)
	stream := out.take()
	writeStream(stream, "Hello from Hostler!\n", &out)
	dropStream(stream)
	finishBody(body, false, 0, &out)
}

func main() {}
