package link

import (
	"context"
	"os"
	"time"
)

// tpmClass is the kernel's own record of the TPM's node, which no sandbox hides.
const tpmClass = "/sys/class/tpmrm/tpmrm0"

// tpmComesLate returns true once the machine has a TPM that this process cannot
// see, and false if it can or when ctx ends. systemd fills the keeper's /dev only
// at its start, so only the next keeper can use that TPM.
func tpmComesLate(ctx context.Context, node, class string) bool {
	if _, err := os.Stat(node); err == nil {
		return false
	}
	for {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(time.Second):
		}
		if _, err := os.Stat(class); err == nil {
			return true
		}
	}
}
