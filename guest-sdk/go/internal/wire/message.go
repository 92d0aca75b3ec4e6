package wire

import (
	"cmp"
	"context"
	"crypto/tls"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"hostler/internal/abi"
)

//go:wasmimport hostler:http/context@0.1.0 current-connection
func currentConnection(out *abi.Out)

// In the contract's order. The case after them holds any other.
var methods = [...]string{"GET", "HEAD", "POST", "PUT", "DELETE", "PATCH", "OPTIONS"}

var protocols = [...]struct {
	name         string
	major, minor int
}{{"HTTP/1.1", 1, 1}, {"HTTP/2.0", 2, 0}, {"HTTP/3.0", 3, 0}}

// Response is the contract's response as it lies in memory.
type Response struct {
	status  uint16
	headers abi.List
	body    abi.Variant
}

type connection struct {
	protocol, capabilities uint8
	peer                   abi.List
}

// Flat is the contract's request as parameters. Its fields start at these places.
type Flat [13]uint32

const (
	atMethod    = 0
	atScheme    = 3
	atAuthority = 4
	atTarget    = 6
	atHeaders   = 8
	atBody      = 10
)

func (f *Flat) lift(ctx context.Context) (*http.Request, error) {
	list := func(at int) abi.List { return abi.List{Start: f[at], Len: f[at+1]} }
	r := new(http.Request).WithContext(ctx)
	if int(f[atMethod]) < len(methods) {
		r.Method = methods[f[atMethod]]
	} else {
		r.Method = list(atMethod + 1).String()
	}
	if f[atScheme] != 0 {
		r.TLS = &tls.ConnectionState{HandshakeComplete: true}
	}
	r.Host, r.RequestURI, r.Header = list(atAuthority).String(), list(atTarget).String(), liftHeader(list(atHeaders))
	r.Body, r.ContentLength = liftBody(abi.Variant{Case: uint8(f[atBody]), List: list(atBody + 1)}, &r.Trailer)
	r.RemoteAddr = abi.Get(currentConnection, func(from connection) string {
		protocol := protocols[from.protocol]
		r.Proto, r.ProtoMajor, r.ProtoMinor = protocol.name, protocol.major, protocol.minor
		return from.peer.String()
	})
	var err error
	if r.URL, err = url.ParseRequestURI(r.RequestURI); err != nil {
		return nil, &abi.Error{Code: abi.Invalid, Detail: "the path is malformed"}
	}
	return r, nil
}

// lowerRequest closes the body.
func lowerRequest(loan *abi.Loan, r *http.Request, isSecure bool, authority string) (f Flat, err error) {
	set := func(at int, list abi.List) { f[at], f[at+1] = list.Start, list.Len }
	body, err := lowerBody(loan, r.Body)
	if err != nil {
		return f, err
	}
	method := slices.Index(methods[:], cmp.Or(r.Method, "GET"))
	if method < 0 {
		method = len(methods)
		set(atMethod+1, loan.Text(r.Method))
	}
	f[atMethod], f[atBody] = uint32(method), uint32(body.Case)
	if isSecure {
		f[atScheme] = 1
	}
	set(atAuthority, loan.Text(authority))
	set(atTarget, loan.Text(r.URL.RequestURI()))
	set(atHeaders, abi.Lend(loan, lowerHeader(r.Header, nil)))
	set(atBody+1, body.List)
	return f, nil
}

// timeout is a context's deadline, as an option of milliseconds.
func timeout(ctx context.Context) (isSet bool, millis uint32) {
	deadline, isSet := ctx.Deadline()
	if isSet {
		millis = uint32(min(abi.Millis(time.Until(deadline)), math.MaxUint32))
	}
	return isSet, millis
}

// Lift copies the response out of the inbox.
func (from Response) Lift() *http.Response {
	status := int(from.status)
	response := &http.Response{
		Status:     strconv.Itoa(status) + " " + http.StatusText(status),
		StatusCode: status,
		Proto:      "HTTP/1.1",
		ProtoMajor: 1,
		ProtoMinor: 1,
		Header:     liftHeader(from.headers),
	}
	response.Body, response.ContentLength = liftBody(from.body, &response.Trailer)
	return response
}
