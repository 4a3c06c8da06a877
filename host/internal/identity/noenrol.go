//go:build noenrol

package identity

import (
	"context"

	"fleetidentity/host/internal/tpm"
)

const canEnrol = false

func (r *run) enrol(context.Context, *tpm.Key) error { return ErrNoEnrolment }

func (r *run) reenrol(context.Context, *tpm.Key, *tpm.Key) error { return ErrNoEnrolment }
