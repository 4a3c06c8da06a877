package link

import (
	"fleetidentity/internal/protocol"
)

// fault is why a port does not work.
type fault struct {
	protocol.Alert
	remedy string
}

// The codes of our alerts.
const (
	alertRefused    = "dot1x-refused"
	alertSilent     = "dot1x-no-answer"
	alertMACsec     = "macsec-failed"
	alertSupplicant = "supplicant-failed"
	alertRoot       = "root-unavailable"
)

func newFault(code, message, remedy string) *fault {
	return &fault{protocol.Alert{Code: code, Message: protocol.Clean(message)}, remedy}
}
