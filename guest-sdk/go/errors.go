package hostler

import "hostler/internal/abi"

// The host's errors, for [errors.Is].
var (
	// The client has left, or the request is over.
	ErrClosed      error = &abi.Error{Code: abi.Closed}
	ErrTooLarge    error = &abi.Error{Code: abi.TooLarge}
	ErrTimeout     error = &abi.Error{Code: abi.Timeout}
	ErrDenied      error = &abi.Error{Code: abi.Denied}
	ErrUnavailable error = &abi.Error{Code: abi.Unavailable}
	// Something further along the chain crashed.
	ErrFailed  error = &abi.Error{Code: abi.Failed}
	ErrInvalid error = &abi.Error{Code: abi.Invalid}
	// An outbound request got no answer.
	ErrUpstream error = &abi.Error{Code: abi.Upstream}
	// A write broke a constraint of the app's database.
	ErrConflict error = &abi.Error{Code: abi.Conflict}
	// The tenant's data is at its budget.
	ErrFull error = &abi.Error{Code: abi.Full}
)
