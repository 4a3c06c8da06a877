package tpm

import (
	"encoding/binary"
	"slices"

	"github.com/google/go-tpm/tpm2"
)

// Session is exclusive use of the TPM, for the length of one [TPM.Do].
type Session struct {
	tpm   *TPM
	wire  retrying
	swept bool
}

// sweep flushes what a killed run left loaded. Without a resource manager the
// TPM has as few as three slots, and nothing else frees them.
func (s *Session) sweep() error {
	if s.swept {
		return nil
	}
	const firstTransient, firstSession = 0x80000000, 0x02000000
	for _, first := range []tpm2.TPMHandle{firstTransient, firstSession} {
		handles, err := s.handles(first)
		if err != nil {
			return err
		}
		for _, handle := range handles {
			if err := s.flush(handle); err != nil {
				return err
			}
		}
	}
	s.swept = true
	return nil
}

func (s *Session) flush(handle tpm2.TPMHandle) error {
	_, err := tpm2.FlushContext{FlushHandle: handle}.Execute(s.wire)
	return explain("unloading an object", err)
}

// release flushes handle on the way out of a function, whose own error comes first.
func (s *Session) release(handle tpm2.TPMHandle, err *error) {
	if flushErr := s.flush(handle); *err == nil {
		*err = flushErr
	}
}

// capability returns the list that TPM2_GetCapability gives, of up to count items of width words each.
func (s *Session) capability(doing string, kind tpm2.TPMCap, first, count uint32, width int) ([]uint32, error) {
	const listStart = 1 + 4 + 4 // after moreData, the capability and the count
	answer, err := s.raw(tpm2.TPMSTNoSessions, tpm2.TPMCCGetCapability, appendWords(nil, uint32(kind), first, count))
	if err == nil && (len(answer) < listStart || len(answer)-listStart != 4*width*int(binary.BigEndian.Uint32(answer[listStart-4:]))) {
		err = errIncomplete
	}
	if err != nil {
		return nil, explain(doing, err)
	}
	words := make([]uint32, (len(answer)-listStart)/4)
	_, err = binary.Decode(answer[listStart:], binary.BigEndian, words)
	return words, err
}

// handles lists the handles of first's type, from first up.
func (s *Session) handles(first tpm2.TPMHandle) (handles []tpm2.TPMHandle, err error) {
	words, err := s.capability("listing handles", tpm2.TPMCapHandles, uint32(first), 64, 1)
	for _, word := range words {
		handles = append(handles, tpm2.TPMHandle(word))
	}
	return handles, err
}

// properties returns the properties from first to last, which are of one group.
func (s *Session) properties(first, last tpm2.TPMPT) (map[tpm2.TPMPT]uint32, error) {
	words, err := s.capability("reading properties", tpm2.TPMCapTPMProperties, uint32(first), uint32(last-first)+1, 2)
	values := map[tpm2.TPMPT]uint32{}
	for pair := range slices.Chunk(words, 2) {
		values[tpm2.TPMPT(pair[0])] = pair[1]
	}
	return values, err
}

// open returns handle with its empty password. go-tpm insists on a name, though
// only an HMAC or policy session would use it, and asking for it costs a command.
func open(handle tpm2.TPMHandle) tpm2.AuthHandle {
	return tpm2.AuthHandle{Handle: handle, Name: tpm2.HandleName(handle), Auth: tpm2.PasswordAuth(nil)}
}
