package wire

import (
	"bytes"
	"io"
	"net/http"
	"slices"

	"hostler/internal/abi"
)

//go:wasmimport hostler:http/types@0.1.0 [method]content.length
func contentLength(content uint32, out *abi.Out)

//go:wasmimport hostler:http/types@0.1.0 [method]content.read
func contentRead(content, limit uint32, out *abi.Out)

//go:wasmimport hostler:http/types@0.1.0 [method]content.trailers
func contentTrailers(content uint32, out *abi.Out)

//go:wasmimport hostler:http/types@0.1.0 [resource-drop]content
func contentDrop(content uint32)

// The cases of the contract's body.
const (
	bodyEmpty = iota
	bodyBytes
	bodyHeld
)

// content is a body that stays in the host.
type content struct {
	// 0 once it is closed or passed on.
	handle uint32
	// Where its trailers go when it has been read.
	trailer  *http.Header
	hasEnded bool
}

// The current call's open bodies.
var held []*content

func hold(handle uint32, trailer *http.Header) *content {
	body := &content{handle: handle, trailer: trailer}
	held = append(held, body)
	return body
}

// liftBody also gives the length, or -1.
func liftBody(body abi.Variant, trailer *http.Header) (io.ReadCloser, int64) {
	switch body.Case {
	case bodyBytes:
		return io.NopCloser(bytes.NewReader(body.Bytes())), int64(body.Len)
	case bodyHeld:
		content := hold(body.Start, trailer)
		return content, content.length()
	}
	return http.NoBody, 0
}

// lowerBody passes on one of the host's bodies, and collects any other.
func lowerBody(loan *abi.Loan, body io.ReadCloser) (abi.Variant, error) {
	if body == nil || body == http.NoBody {
		return abi.Variant{}, nil
	}
	defer body.Close()
	if content, ok := body.(*content); ok && content.handle != 0 {
		return content.lower(), nil
	}
	data, err := io.ReadAll(body)
	return lowerBytes(loan, data), err
}

func lowerBytes(loan *abi.Loan, data []byte) abi.Variant {
	if len(data) == 0 {
		return abi.Variant{Case: bodyEmpty}
	}
	return abi.Variant{Case: bodyBytes, List: abi.Lend(loan, data)}
}

func (c *content) lower() abi.Variant {
	return abi.Variant{Case: bodyHeld, List: abi.List{Start: c.take()}}
}

func (c *content) take() (handle uint32) {
	handle, c.handle = c.handle, 0
	held = slices.DeleteFunc(held, func(other *content) bool { return other == c })
	return handle
}

func (c *content) length() int64 {
	length := abi.Get(func(out *abi.Out) { contentLength(c.handle, out) }, abi.Same[abi.Option[int64]])
	if !length.IsSome {
		return -1
	}
	return length.Value
}

func (c *content) Read(into []byte) (int, error) {
	switch {
	case c.handle == 0:
		return 0, http.ErrBodyReadAfterClose
	case c.hasEnded:
		return 0, io.EOF
	case len(into) == 0:
		return 0, nil
	}
	count, err := abi.Try(
		func(out *abi.Out) { contentRead(c.handle, uint32(min(len(into), abi.ChunkSize)), out) },
		func(chunk abi.Option[abi.List]) int { return copy(into, abi.View[byte](chunk.Value)) },
	)
	if count > 0 || err != nil {
		return count, err
	}
	c.hasEnded = true
	if trailer, _ := abi.Try(func(out *abi.Out) { contentTrailers(c.handle, out) }, liftHeader); len(trailer) > 0 {
		*c.trailer = trailer
	}
	return 0, io.EOF
}

func (c *content) Close() error {
	if handle := c.take(); handle != 0 {
		contentDrop(handle)
	}
	return nil
}
