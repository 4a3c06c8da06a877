package tpm

import (
	"encoding/binary"
	"errors"

	"github.com/google/go-tpm/tpm2"
)

var errIncomplete = errors.New("the answer is incomplete")

// raw runs a command whose parameters are plain bytes, and returns all of the answer
// after its header. A refusal is go-tpm's response code. go-tpm codes a buffer by
// reflection, byte by byte, which costs more than the rest of a Read.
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

// rawNV is raw for TPM2_NV_Read and TPM2_NV_Write, whose last parameter is the
// offset. It returns the answer from its first parameter on.
func (s *Session) rawNV(code tpm2.TPMCC, auth, index tpm2.TPMHandle, password, first []byte, offset int) ([]byte, error) {
	session := appendSized(append(appendWords(nil, uint32(tpm2.TPMRSPW)), 0, 0, 0), password) // no nonce, no attributes
	body := append(appendWords(nil, uint32(auth), uint32(index), uint32(len(session))), session...)
	answer, err := s.raw(tpm2.TPMSTSessions, code, appendHalves(append(body, first...), uint16(offset)))
	return answer[min(4, len(answer)):], err
}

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
