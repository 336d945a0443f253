package api

import (
	"errors"
	"fmt"
)

// Code is an exit code of the CLI. Each has an HTTP status of its own.
type Code int

// The exit codes.
const (
	OK           Code = 0
	Failed       Code = 1 // unexpected failure
	BadUsage     Code = 2 // bad usage or config
	NotFound     Code = 3 // no such provider
	Refused      Code = 4 // guard, hold or permission
	Deadline     Code = 5 // not drained, or not ready, in time
	RegistryDown Code = 6 // registry unreachable, or mark not confirmed
	AgentDown    Code = 7 // agent unreachable
)

// Error is a failure with its exit code.
type Error struct {
	Code    Code
	Message string
	cause   error
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns what Errorf was given for %w.
func (e *Error) Unwrap() error { return e.cause }

// Errorf returns an *Error.
func Errorf(code Code, format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	return &Error{Code: code, Message: err.Error(), cause: errors.Unwrap(err)}
}

// CodeOf returns the exit code for err: OK for nil, and Failed if it has none.
func CodeOf(err error) Code {
	if err == nil {
		return OK
	}
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return Failed
}
