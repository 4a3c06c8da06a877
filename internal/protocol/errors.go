package protocol

import (
	"errors"
	"fmt"
	"net/http"
)

// A Code is the stable name of a refusal.
type Code string

// Codes of both listeners.
const (
	CodeBadRequest   Code = "bad_request"
	CodeBadCSR       Code = "bad_csr"
	CodeBadSignature Code = "bad_signature"
	CodeChallenge    Code = "challenge" // no challenge, or a stale or used one; the error carries a new one
	CodeForbidden    Code = "forbidden"
	CodeNotFound     Code = "not_found"
	CodeConflict     Code = "conflict"
	CodeTooLarge     Code = "too_large"
	CodeRateLimited  Code = "rate_limited" // try again later
	CodeQueueFull    Code = "queue_full"
	CodeRevoked      Code = "revoked"
	CodeRetired      Code = "retired"
	CodeKeyRetired   Code = "key_retired" // this key, or the offered next key, was given up for another
	CodeUnknownHost  Code = "unknown_host"
	CodeGraceOver    Code = "grace_over"
	CodeTooManyCerts Code = "too_many_certificates"
	CodeUnproved     Code = "unproved" // the key's TPM is not proved well enough
	CodeNoOrder      Code = "no_order" // the re-enrol order is unknown, used or expired
	CodeWrongWords   Code = "wrong_words"
	CodeWasHost      Code = "was_host" // approving needs Replace or NewHost
	CodeUnsupported  Code = "unsupported"
	CodeCADown       Code = "ca_unavailable"
	CodeHeld         Code = "held" // restored, or the clock jumped: nothing is signed until an admin resumes
	CodeStorage      Code = "storage"
	CodeInternal     Code = "internal"
)

// HTTPStatus returns the status that travels with c.
func (c Code) HTTPStatus() int {
	switch c {
	case CodeBadRequest, CodeBadCSR:
		return http.StatusBadRequest
	case CodeBadSignature, CodeChallenge:
		return http.StatusUnauthorized
	case CodeNotFound:
		return http.StatusNotFound
	case CodeConflict, CodeWasHost, CodeUnsupported:
		return http.StatusConflict
	case CodeTooLarge:
		return http.StatusRequestEntityTooLarge
	case CodeRateLimited, CodeQueueFull, CodeTooManyCerts:
		return http.StatusTooManyRequests
	case CodeCADown, CodeHeld, CodeStorage:
		return http.StatusServiceUnavailable
	case CodeInternal:
		return http.StatusInternalServerError
	}
	return http.StatusForbidden
}

// Error is the body of every answer that is not a success.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`

	Challenge  []byte      `json:"challenge,omitempty"`  // with CodeChallenge
	Credential *Credential `json:"credential,omitempty"` // for a Hello with usable evidence
	Rows       []RowError  `json:"rows,omitempty"`       // for a refused Invite
}

// RowError names the fault of one entry in a list.
type RowError struct {
	Index   int    `json:"index"` // from 0
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an [*Error].
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// CodeOf returns the code of the [*Error] in err's chain, or "".
func CodeOf(err error) Code {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return ""
}
