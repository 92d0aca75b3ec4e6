package socket

import (
	"time"

	"hostler/internal/abi"
	"hostler/internal/wire"
)

// Event is Opened, Text, Binary or Closed. A connection's events come one at a time and in order.
type Event interface{ isEvent() }

// Message is Text, Binary or ServerEvent.
type Message interface{ lower(*abi.Loan) flatMessage }

type (
	// Opened is a connection's first event.
	Opened struct{}
	// Text is a message. What is not UTF-8 is sent as U+FFFD.
	Text string
	// Binary is a message. An event stream gets it as the event `binary`, in base64.
	Binary []byte
	// Closed is a connection's last event. Its code is 1006 if the connection was lost.
	Closed struct {
		Code   int
		Reason string
	}
	// ServerEvent is a message for an event stream, which leaves out empty labels. A WebSocket gets its data as text.
	ServerEvent struct {
		Name, ID, Data string
		Retry          time.Duration
	}
)

func (Opened) isEvent() {}
func (Text) isEvent()   {}
func (Binary) isEvent() {}
func (Closed) isEvent() {}

// flatMessage is the contract's message as parameters: its case, then that case's fields.
type flatMessage [11]uint32

func (m Text) lower(loan *abi.Loan) flatMessage {
	text := loan.Text(string(m))
	return flatMessage{0, text.Start, text.Len}
}

func (m Binary) lower(loan *abi.Loan) flatMessage {
	data := abi.Lend(loan, m)
	return flatMessage{1, data.Start, data.Len}
}

func (m ServerEvent) lower(loan *abi.Loan) flatMessage {
	name, id, data, retry := loan.Text(m.Name), loan.Text(m.ID), loan.Text(m.Data), uint32(abi.Millis(m.Retry))
	return flatMessage{
		2, min(name.Len, 1), name.Start, name.Len, min(id.Len, 1), id.Start, id.Len, min(retry, 1), retry, data.Start, data.Len,
	}
}

var listener func(Event) error

// Listen sets what gets every connection's events. Call it in init. An error or a panic closes that connection.
func Listen(on func(Event) error) { listener = on }

// Cases of the contract's event. The others are WebTransport's.
const (
	caseOpen   = 0
	caseText   = 1
	caseBinary = 2
	caseClose  = 7
)

//go:wasmexport hostler:http/events@0.1.0#on
//go:nosplit
func on(kind uint32, a uint64, b, c, _ uint32) *abi.Out {
	abi.Hold()
	return dispatch(kind, uint32(a), b, c)
}

func dispatch(kind, a, b, c uint32) *abi.Out {
	wire.Begin()
	var event Event
	switch kind {
	case caseOpen:
		event = Opened{}
	case caseText:
		event = Text(abi.List{Start: a, Len: b}.String())
	case caseBinary:
		event = Binary(abi.List{Start: a, Len: b}.Bytes())
	case caseClose:
		event = Closed{int(a), abi.List{Start: b, Len: c}.String()}
	}
	abi.Release()

	var err error
	if listener != nil && event != nil {
		err = wire.Guard(func() error { return listener(event) })
	}
	wire.End()
	return abi.Return(struct{}{}, err)
}
