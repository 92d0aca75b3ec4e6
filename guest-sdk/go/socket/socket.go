// Package socket has WebSockets and event streams, which the host holds, and the topics that they subscribe to.
//
// A handler accepts a connection and returns, and the function given to [Listen] gets what happens on it. Any instance may
// get any event, so what a connection must remember goes in [SetState], never in a variable. Except for [Publish], these
// functions act on the connection that the call has accepted, or whose event it is handling.
package socket

import (
	"net/http"

	"hostler/internal/abi"
	"hostler/internal/wire"
)

//go:wasmimport hostler:http/realtime@0.1.0 accept
func accept(kind, subprotocols, count uint32, wholeStreams bool, out *abi.Out)

//go:wasmimport hostler:http/realtime@0.1.0 send
func send(a, b, c, d, e, f, g, h, i, j, k uint32, out *abi.Out)

//go:wasmimport hostler:http/realtime@0.1.0 publish
func publish(topic string, a, b, c, d, e, f, g, h, i, j, k uint32, out *abi.Out)

//go:wasmimport hostler:http/realtime@0.1.0 subscribe
func subscribe(topic string, out *abi.Out)

//go:wasmimport hostler:http/realtime@0.1.0 unsubscribe
func unsubscribe(topic string, out *abi.Out)

//go:wasmimport hostler:http/realtime@0.1.0 close
func end(code uint32, reason string, out *abi.Out)

//go:wasmimport hostler:http/realtime@0.1.0 state
func state(out *abi.Out)

//go:wasmimport hostler:http/realtime@0.1.0 set-state
func setState(state string, out *abi.Out)

// Cases of the contract's kind.
const (
	webSocket   = 0
	eventStream = 2
)

// Accept answers a WebSocket handshake, with the first of the subprotocols that the client offers. Any other request is
// hostler.ErrInvalid, and then nothing has been written.
func Accept(w http.ResponseWriter, subprotocols ...string) error {
	return open(w, webSocket, subprotocols)
}

// EventStream answers with server-sent events: those that are sent or published from now on.
func EventStream(w http.ResponseWriter) error { return open(w, eventStream, nil) }

func open(w http.ResponseWriter, kind uint32, subprotocols []string) error {
	var loan abi.Loan
	defer loan.End()
	names := make([]abi.List, len(subprotocols))
	for i, name := range subprotocols {
		names[i] = loan.Text(name)
	}
	list := abi.Lend(&loan, names)
	response, err := abi.Try(func(out *abi.Out) { accept(kind, list.Start, list.Len, false, out) }, wire.Response.Lift)
	if err != nil {
		return err
	}
	return wire.Open(w, response)
}

// Send waits while the client is behind.
func Send(message Message) error {
	var loan abi.Loan
	defer loan.End()
	m := message.lower(&loan)
	return abi.Do(func(out *abi.Out) { send(m[0], m[1], m[2], m[3], m[4], m[5], m[6], m[7], m[8], m[9], m[10], out) })
}

// Publish returns how many of the app's connections the message is queued for. Any handler may publish.
func Publish(topic string, message Message) (int, error) {
	if err := abi.CheckNames(topic); err != nil {
		return 0, err
	}
	var loan abi.Loan
	defer loan.End()
	m := message.lower(&loan)
	return abi.Try(func(out *abi.Out) {
		publish(topic, m[0], m[1], m[2], m[3], m[4], m[5], m[6], m[7], m[8], m[9], m[10], out)
	}, func(count uint32) int { return int(count) })
}

// Subscribe has the host send the topic's messages to the connection.
func Subscribe(topic string) error { return onTopic(subscribe, topic) }

// Unsubscribe undoes Subscribe.
func Unsubscribe(topic string) error { return onTopic(unsubscribe, topic) }

func onTopic(call func(string, *abi.Out), topic string) error {
	if err := abi.CheckNames(topic); err != nil {
		return err
	}
	return abi.Do(func(out *abi.Out) { call(topic, out) })
}

// Close ends the connection after what has been sent. The code is 1000 to 1003, 1007 to 1014, or 3000 to 4999.
func Close(code int, reason string) error {
	return abi.Do(func(out *abi.Out) { end(uint32(code), abi.Text(reason), out) })
}

// State is all that lasts from one event to the next: up to 64 KiB, and empty at first.
func State() ([]byte, error) { return abi.Try(state, abi.List.Bytes) }

// SetState replaces the state.
func SetState(state []byte) error {
	return abi.Do(func(out *abi.Out) { setState(abi.Raw(state), out) })
}
