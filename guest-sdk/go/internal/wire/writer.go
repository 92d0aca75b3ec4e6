package wire

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"strings"

	"hostler/internal/abi"
)

//go:wasmimport hostler:http/streaming@0.1.0 respond
func respond(status uint32, headers string, out *abi.Out)

//go:wasmimport hostler:http/streaming@0.1.0 early-hints
func earlyHints(headers string, out *abi.Out)

//go:wasmimport hostler:http/streaming@0.1.0 [method]writer.write
func streamWrite(stream uint32, chunk string, out *abi.Out)

//go:wasmimport hostler:http/streaming@0.1.0 [static]writer.finish
func streamFinish(stream uint32, trailers string, out *abi.Out)

//go:wasmimport hostler:http/streaming@0.1.0 [resource-drop]writer
func streamDrop(stream uint32)

// A reply that is not flushed, and no larger than this, is returned as one record.
const bufferSize = 64 << 10

// writer is the http.ResponseWriter. Its fields and status are read only when the head leaves, so a middleware can set
// fields after the rest of the chain has answered.
type writer struct {
	header http.Header
	status int
	buffer []byte
	// The whole body so far, if it is one of the host's. It is read only if more is written.
	passed *content
	// The host's writer, once the head is out.
	stream uint32
	// Why nothing more can be written.
	err    error
	cancel context.CancelFunc
}

func (w *writer) Header() http.Header { return w.header }

func (w *writer) WriteHeader(status int) {
	switch {
	case w.status != 0:
	case status == http.StatusEarlyHints:
		_ = abi.Do(func(out *abi.Out) { earlyHints(abi.Raw(lowerHeader(w.header, nil)), out) })
	case status < 100 || status >= 200:
		w.status = status
	}
}

func (w *writer) Write(data []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	if w.status == http.StatusNoContent || w.status == http.StatusNotModified {
		return 0, http.ErrBodyNotAllowed
	}
	if w.passed != nil && w.err == nil && len(data) > 0 {
		delete(w.header, "Content-Length")
		w.copyPassed()
	}
	if len(w.buffer)+len(data) > bufferSize {
		w.sniff(data)
		w.Flush()
	}
	if len(data) > bufferSize {
		w.send(data)
	} else if w.err == nil {
		w.buffer = append(w.buffer, data...)
	}
	if w.err != nil {
		return 0, w.err
	}
	return len(data), nil
}

func (w *writer) WriteString(text string) (int, error) { return w.Write(abi.Borrow(text)) }

// ReadFrom lets io.Copy pass on a body that is in the host, if it can say how long that is.
func (w *writer) ReadFrom(source io.Reader) (int64, error) {
	if body, ok := source.(*content); ok && body.handle != 0 {
		if length := body.length(); length > 0 && w.pass(body) {
			return length, nil
		}
	}
	return io.Copy(struct{ io.Writer }{w}, source)
}

// pass makes body the reply's, unless that has begun.
func (w *writer) pass(body *content) bool {
	if w.passed != nil || len(w.buffer) > 0 || w.stream != 0 || w.err != nil {
		return false
	}
	w.WriteHeader(http.StatusOK)
	w.passed = hold(body.take(), new(http.Header))
	return true
}

func (w *writer) copyPassed() {
	body := w.passed
	w.passed = nil
	defer body.Close()
	if err := pump(w, body, body.length() < 0); err != nil {
		w.fail(err)
	}
}

func (w *writer) Flush() { _ = w.FlushError() }

// FlushError is what http.ResponseController calls.
func (w *writer) FlushError() error {
	w.WriteHeader(http.StatusOK)
	if w.passed != nil && w.err == nil {
		w.copyPassed()
	}
	if w.stream == 0 && w.err == nil {
		head := abi.Raw(w.head())
		stream, err := abi.Try(func(out *abi.Out) { respond(uint32(w.status), head, out) }, abi.Same[uint32])
		w.stream = stream
		w.fail(err)
	}
	w.send(w.buffer)
	w.buffer = w.buffer[:0]
	return w.err
}

func (w *writer) send(chunk []byte) {
	if len(chunk) > 0 && w.err == nil {
		w.fail(abi.Do(func(out *abi.Out) { streamWrite(w.stream, abi.Raw(chunk), out) }))
	}
}

func (w *writer) fail(err error) {
	if err != nil && w.err == nil {
		w.err = err
		w.cancel()
	}
}

// sniff gives a reply with no type the one that net/http would.
func (w *writer) sniff(more []byte) {
	if _, hasType := w.header["Content-Type"]; hasType || w.header["Content-Encoding"] != nil {
		return
	}
	if start := append(w.buffer, more[:min(len(more), 512)]...); len(start) > 0 {
		w.header["Content-Type"] = []string{http.DetectContentType(start)}
	}
}

func (w *writer) head() []byte {
	w.sniff(nil)
	return lowerHeader(w.header, w.isTrailer)
}

func (w *writer) isTrailer(name string) bool {
	for _, names := range w.header["Trailer"] {
		for declared := range strings.SplitSeq(names, ",") {
			if strings.EqualFold(strings.TrimSpace(declared), name) {
				return true
			}
		}
	}
	return strings.HasPrefix(name, http.TrailerPrefix)
}

func (w *writer) trailers() (block []byte) {
	for name, values := range w.header {
		if w.isTrailer(name) {
			block = appendField(block, strings.TrimPrefix(name, http.TrailerPrefix), values)
		}
	}
	return block
}

// finish returns none if the reply was streamed.
func (w *writer) finish() (none abi.Option[Response], err error) {
	trailers := w.trailers()
	if w.err == http.ErrHijacked || w.err == nil && w.stream == 0 && trailers == nil {
		response := Response{uint16(cmp.Or(w.status, 200)), abi.Lend(&abi.Returning, w.head()), lowerBytes(&abi.Returning, w.buffer)}
		if w.passed != nil {
			response.body = w.passed.lower()
		}
		return abi.Option[Response]{IsSome: true, Value: response}, nil
	}
	if err := w.FlushError(); err != nil {
		return none, err
	}
	stream := w.stream
	w.stream = 0
	return none, abi.Do(func(out *abi.Out) { streamFinish(stream, abi.Raw(trailers), out) })
}

// close aborts a stream that was not finished.
func (w *writer) close() {
	w.err = ErrClosed
	w.cancel()
	if w.stream != 0 {
		streamDrop(w.stream)
	}
}
