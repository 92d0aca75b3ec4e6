package wire

import (
	"context"
	"net/http"

	"hostler/internal/abi"
)

// The writer of the request that is being served, which the app's own wrappers may hide.
var current *writer

// Serve answers a request from the host. The caller holds the inbox, which this releases.
func Serve(handler http.Handler, request Flat) *abi.Out {
	Begin()
	ctx, cancel := context.WithCancel(context.Background())
	r, err := request.lift(ctx)
	abi.Release()

	w := &writer{header: http.Header{}, cancel: cancel}
	var response abi.Option[Response]
	if err == nil {
		current = w
		err = Guard(func() (err error) {
			handler.ServeHTTP(w, r)
			response, err = w.finish()
			return err
		})
		current = nil
	}
	w.close()
	End()
	return abi.Return(response, err)
}
