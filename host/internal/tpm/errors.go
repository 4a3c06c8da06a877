package tpm

import (
	"errors"
	"fmt"

	"github.com/google/go-tpm/tpm2"
)

// What can be wrong with a TPM. Each says what to do, and none means "empty".
var (
	ErrNoTPM      = errors.New("no TPM found: switch on TPM 2.0 (also called PTT or fTPM) in the firmware setup")
	ErrTPM12      = errors.New("this is a TPM 1.2, and 2.0 is needed: switch it to 2.0 in the firmware setup, or update its firmware")
	ErrPermission = errors.New("no permission to use the TPM: run as root or as a member of the group tss")
	ErrBusy       = errors.New("the TPM stays busy: try again, and restart the machine if it lasts")
	ErrUnreadable = errors.New("the TPM does not answer properly: switch the machine off and on, and have it serviced if it lasts")
	ErrDisabled   = errors.New("the TPM's storage hierarchy is disabled: enable it in the firmware setup")
	ErrLockedOut  = errors.New("the TPM is locked out after wrong passwords: leave the machine on until it recovers, or reset the lockout")
	ErrOwnerAuth  = errors.New("the TPM has an owner password, and the right one was not given: name a file that holds it with --owner-auth, or remove the password")
	ErrFull       = errors.New("the TPM is full: remove keys or NV indices that are no longer needed")
	ErrForeign    = errors.New("the TPM holds an object that is not ours, which was left alone")
	// ErrKeyGone means that a Key was removed after it was read.
	ErrKeyGone = errors.New("the key is no longer in the TPM")
	// ErrNoEK means that the TPM works but will not prove itself.
	ErrNoEK = errors.New("the TPM's endorsement key cannot be used")
)

var causes = []struct {
	code tpm2.TPMRC
	err  error
}{
	{tpm2.TPMRCLockout, ErrLockedOut},
	{tpm2.TPMRCNVSpace, ErrFull},
	{tpm2.TPMRCHierarchy, ErrDisabled},
	{tpm2.TPMRCObjectMemory, ErrBusy},
	{tpm2.TPMRCSessionMemory, ErrBusy},
}

// explain turns an error of go-tpm into one of ours.
func explain(doing string, err error) error {
	if err == nil || errors.Is(err, ErrUnreadable) || errors.Is(err, ErrBusy) || errors.Is(err, ErrTPM12) {
		return err
	}
	cause := ErrUnreadable
	for _, c := range causes {
		if errors.Is(err, c.code) {
			cause = c.err
		}
	}
	return fmt.Errorf("%w (%s: %s)", cause, doing, err.Error())
}

// explainOwner is explain for a command that the owner authorises.
func explainOwner(doing string, err error) error {
	if wrongPassword(err) {
		return fmt.Errorf("%w (%s)", ErrOwnerAuth, doing)
	}
	return explain(doing, err)
}

// wrongPassword includes one that is longer than the chip's longest digest.
func wrongPassword(err error) bool {
	fault, _ := errors.AsType[tpm2.TPMFmt1Error](err)
	inSession, _ := fault.Session()
	return errors.Is(err, tpm2.TPMRCBadAuth) || errors.Is(err, tpm2.TPMRCAuthFail) || inSession && errors.Is(err, tpm2.TPMRCSize)
}

// refused reports whether the TPM ran a command and said no for a lasting reason.
func refused(err error) bool {
	code, ok := errors.AsType[tpm2.TPMRC](err)
	return ok && code != tpm2.TPMRCFailure && (!code.IsWarning() || code == tpm2.TPMRCLockout)
}

func foreignObject(handle tpm2.TPMHandle) error {
	return fmt.Errorf("%w: remove %#x if nothing needs it, or choose other handles with --handle or rd.dot1x.handle=", ErrForeign, uint32(handle))
}

func foreignIndex(index tpm2.TPMHandle) error {
	return fmt.Errorf("%w: remove NV index 0x%08x if nothing needs it", ErrForeign, uint32(index))
}

// NeedsAdmin reports whether err refuses a change that only a person can make
// possible. The TPM still works, and so does what is in it.
func NeedsAdmin(err error) bool {
	return errors.Is(err, ErrOwnerAuth) || errors.Is(err, ErrFull) || errors.Is(err, ErrForeign)
}
