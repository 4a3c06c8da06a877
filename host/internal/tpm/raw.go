package tpm

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/google/go-tpm/tpm2"
)

var errIncomplete = errors.New("the answer is incomplete")

// raw runs a command whose parameters are plain bytes, and returns all of the answer
// after its header. A refusal is go-tpm's response code. It is for the commands that
// carry keys and certificates, which go-tpm codes by reflection, byte by byte.
func (s *Session) raw(tag tpm2.TPMST, code tpm2.TPMCC, body []byte) ([]byte, error) {
	command := appendWords(appendHalves(nil, uint16(tag)), uint32(headerSize+len(body)), uint32(code))
	response, err := s.wire.Send(append(command, body...))
	if err != nil {
		return nil, err
	}
	if code := responseCode(response); code != tpm2.TPMRCSuccess {
		return nil, code
	}
	return response[headerSize:], nil
}

// authorised is raw for a command whose first handle takes a password. The answer
// has the handle that the command makes, if any, and a size before its parameters.
func (s *Session) authorised(code tpm2.TPMCC, password, parameters []byte, handles ...tpm2.TPMHandle) ([]byte, error) {
	var body []byte
	for _, handle := range handles {
		body = appendWords(body, uint32(handle))
	}
	session := appendSized(append(appendWords(nil, uint32(tpm2.TPMRSPW)), 0, 0, 0), password) // no nonce, no attributes
	return s.raw(tpm2.TPMSTSessions, code, slices.Concat(appendWords(body, uint32(len(session))), session, parameters))
}

// skip returns nil if data is too short.
func skip(data []byte, n int) []byte {
	if len(data) < n {
		return nil
	}
	return data[n:]
}

// handleIn takes an answer that is known to be long enough.
func handleIn(answer []byte) tpm2.TPMHandle { return tpm2.TPMHandle(binary.BigEndian.Uint32(answer)) }

func appendWords(b []byte, words ...uint32) []byte {
	for _, word := range words {
		b = binary.BigEndian.AppendUint32(b, word)
	}
	return b
}

func appendHalves(b []byte, halves ...uint16) []byte {
	for _, half := range halves {
		b = binary.BigEndian.AppendUint16(b, half)
	}
	return b
}

// appendSized appends a TPM2B.
func appendSized(b, value []byte) []byte {
	return append(appendHalves(b, uint16(len(value))), value...)
}

// cutSized splits a TPM2B off data. Both results are nil if data is too short.
func cutSized(data []byte) (value, rest []byte) {
	if len(data) < 2 {
		return nil, nil
	}
	end := 2 + int(binary.BigEndian.Uint16(data))
	if end > len(data) {
		return nil, nil
	}
	return data[2:end:end], data[end:]
}
