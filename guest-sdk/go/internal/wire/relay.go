package wire

import (
	"io"
	"net/http"

	"hostler/internal/abi"
)

// Relay writes one of the host's responses. Its body stays in the host, unless w is a wrapper, which may want to see it.
func Relay(w http.ResponseWriter, response *http.Response) {
	defer response.Body.Close()
	relayHead(w, response)
	body, isHeld := response.Body.(*content)
	if own, isOwn := w.(*writer); isOwn && isHeld && own.pass(body) {
		return
	}
	if pump(w, response.Body, response.ContentLength < 0) != nil {
		panic(http.ErrAbortHandler)
	}
	for name, values := range response.Trailer {
		w.Header()[http.TrailerPrefix+name] = values
	}
}

// Open writes a response that opens a connection. Its body stands for that connection, so it goes around any wrapper.
func Open(w http.ResponseWriter, response *http.Response) error {
	defer response.Body.Close()
	relayHead(w, response)
	body, isHeld := response.Body.(*content)
	if current == nil || isHeld && !current.pass(body) {
		return &abi.Error{Code: abi.Other, Detail: "the reply has begun, so no connection can open"}
	}
	current.err = http.ErrHijacked
	return nil
}

// The response's fields replace those that are set, as an inner handler's Set would, but for two that add up.
func relayHead(w http.ResponseWriter, response *http.Response) {
	header := w.Header()
	for name, values := range response.Header {
		if name == "Set-Cookie" || name == "Vary" {
			values = append(header[name], values...)
		}
		header[name] = values
	}
	if header["Content-Type"] == nil {
		// This keeps a type from being guessed.
		header["Content-Type"] = nil
	}
	w.WriteHeader(response.StatusCode)
}

// pump copies a body. A stream's chunks leave as they come.
func pump(w http.ResponseWriter, body io.Reader, isStream bool) error {
	if body == http.NoBody {
		return nil
	}
	chunk, controller := make([]byte, 16<<10), http.NewResponseController(w)
	for {
		count, err := body.Read(chunk)
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		if _, err := w.Write(chunk[:count]); err != nil {
			return err
		}
		if isStream {
			// A wrapper need not support it, and any other failure shows in the next write.
			_ = controller.Flush()
		}
	}
}
