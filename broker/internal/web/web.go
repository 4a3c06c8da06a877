// Package web holds the conventions that the broker's two listeners share:
// bounded JSON in, JSON out, and every failure as a [protocol.Error].
package web

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"fleetidentity/broker/internal/registry"
	"fleetidentity/internal/protocol"
)

// ErrNoRoute answers what no route matches.
var ErrNoRoute = protocol.Errorf(protocol.CodeNotFound, "this listener has no such route and method")

// Body reads a request of at most limit bytes.
func Body(w http.ResponseWriter, r *http.Request, limit int64) (body []byte, err error) {
	if r.ContentLength <= limit {
		body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	}
	if _, over := errors.AsType[*http.MaxBytesError](err); over || r.ContentLength > limit {
		return nil, protocol.Errorf(protocol.CodeTooLarge, "the request is larger than %d bytes", limit)
	} else if err != nil {
		return nil, protocol.Errorf(protocol.CodeBadRequest, "the request did not arrive whole")
	}
	return body, nil
}

// Decode parses a JSON body.
func Decode(body []byte, into any) error {
	if err := json.Unmarshal(body, into); err != nil {
		return protocol.Errorf(protocol.CodeBadRequest, "the request is not the expected JSON: %s", protocol.Clean(err.Error()))
	}
	return nil
}

// Encode returns the status and body for a result.
func Encode(result any, err error) (status int, body []byte) {
	if err == nil {
		if body, err = json.Marshal(result); err == nil {
			return http.StatusOK, append(body, '\n')
		}
	}
	refusal, ok := errors.AsType[*protocol.Error](err)
	if !ok {
		refusal = &protocol.Error{Code: protocol.CodeInternal, Message: err.Error()}
	}
	body, _ = json.Marshal(refusal) // only strings and bytes
	return refusal.Code.HTTPStatus(), append(body, '\n')
}

// Send writes a JSON answer.
func Send(w http.ResponseWriter, status int, body []byte) {
	if status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "5")
	}
	Write(w, status, "application/json", body)
}

// Write writes any answer.
func Write(w http.ResponseWriter, status int, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_, _ = w.Write(body) // a client that left needs no answer
}

// Reply is [Encode], then [Send].
func Reply(w http.ResponseWriter, result any, err error) {
	status, body := Encode(result, err)
	Send(w, status, body)
}

// SendCRL answers with the last good CRLs, even if they are behind.
func SendCRL(w http.ResponseWriter, crl registry.CRL) {
	if crl.PEM == nil {
		Reply(w, nil, crl.Err)
	} else {
		Write(w, http.StatusOK, "application/x-pem-file", crl.PEM)
	}
}

// Wait returns a context that lasts for the request's ?wait=SECONDS.
func Wait(r *http.Request) (context.Context, context.CancelFunc, error) {
	seconds, err := strconv.ParseUint(cmp.Or(r.URL.Query().Get("wait"), "0"), 10, 32)
	if err != nil {
		err = protocol.Errorf(protocol.CodeBadRequest, "wait is a whole number of seconds")
	}
	ctx, cancel := context.WithTimeout(r.Context(), min(time.Duration(seconds)*time.Second, protocol.MaxWait))
	return ctx, cancel, err
}
