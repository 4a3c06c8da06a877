package hostcmd

import (
	"errors"
	"slices"

	"fleetidentity/host/internal/client"
	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/tpm"
	"fleetidentity/internal/protocol"
)

// The exit codes.
const (
	ExitFailed     = 1
	ExitUsage      = 2
	ExitTPM        = 3
	ExitBroker     = 4
	ExitRefused    = 5
	ExitNoIdentity = 6
	ExitAlert      = 7
)

var (
	// ErrUsage marks a mistake in the flags.
	ErrUsage = errors.New("wrong usage")
	// ErrAlert marks a fault that did not stop the run.
	ErrAlert = errors.New("needs attention")
)

// ExitCode returns the exit code for the outcome of a command.
func ExitCode(err error) int {
	is := func(targets ...error) bool {
		return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
	}
	switch {
	case err == nil:
		return 0
	case is(ErrUsage, client.ErrBadURL):
		return ExitUsage
	case is(ErrAlert):
		return ExitAlert
	case tpm.NeedsAdmin(err), is(tpm.ErrNoTPM, tpm.ErrTPM12, tpm.ErrPermission, tpm.ErrBusy, tpm.ErrUnreadable, tpm.ErrDisabled, tpm.ErrLockedOut, tpm.ErrNoEK):
		return ExitTPM
	case client.Temporary(err), is(client.ErrUntrusted):
		return ExitBroker
	case protocol.CodeOf(err) != "":
		return ExitRefused
	case is(identity.ErrNotEnrolled, identity.ErrNoCertificate, identity.ErrKeyLost):
		return ExitNoIdentity
	}
	return ExitFailed
}
