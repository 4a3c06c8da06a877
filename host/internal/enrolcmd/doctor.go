package enrolcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"fleetidentity/host/internal/client"
	"fleetidentity/host/internal/clock"
	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/tpm"
)

// finding is one line of fleet-enrol doctor. Only "fail" stands in the way.
type finding struct {
	Check  string `json:"check"`
	Result string `json:"result"`
	Detail string `json:"detail"`
}

type checkup struct {
	findings []finding
	failure  error // the first
}

func (c *checkup) ok(check, format string, args ...any) {
	c.findings = append(c.findings, finding{check, "ok", fmt.Sprintf(format, args...)})
}

func (c *checkup) note(check string, detail any) {
	c.findings = append(c.findings, finding{check, "note", fmt.Sprint(detail)})
}

func (c *checkup) fail(check string, err error) {
	c.findings = append(c.findings, finding{check, "fail", err.Error()})
	c.failure = cmp.Or(c.failure, err)
}

// doctor leaves no change, in the TPM or at the broker.
func (c *command) doctor(ctx context.Context) error {
	var up checkup
	c.checkTPM(&up)
	c.checkBroker(ctx, &up)
	if floor := clock.Floor(); time.Now().Before(floor) {
		up.note("clock", "it is earlier than this image; the initramfs sets it from the broker, but check the battery")
	}
	if c.json {
		return cmp.Or(c.printJSON(up.findings), up.failure)
	}
	for _, f := range up.findings {
		fmt.Fprintf(c.Out, "%-5s %-9s %s\n", f.Result, f.Check, f.Detail)
	}
	return up.failure
}

func (c *command) checkTPM(up *checkup) {
	var health tpm.Health
	var contents tpm.Contents
	if err := c.TPM.Do(func(s *tpm.Session) (err error) {
		if contents, err = s.Read(); err == nil {
			health, err = s.Health()
		}
		return err
	}); err != nil {
		up.fail("TPM", err)
		return
	}
	up.ok("TPM", "2.0, made by %s, firmware %s, NV buffer of %d bytes", health.Manufacturer, health.Firmware, health.NVBuffer)
	if health.LockedOut {
		up.note("lockout", "the TPM is locked out after wrong passwords; the fleet's keys are exempt")
	}

	// What would stop an enrolment only stops a rotation once the host is enrolled.
	obstacle := func(check string, err error) { up.note(check, err) }
	if !c.checkIdentity(up) {
		obstacle = up.fail
	}
	if contents.Foreign != nil {
		obstacle("handles", contents.Foreign)
	}
	if health.Owner != nil {
		obstacle("owner", health.Owner)
	} else {
		up.ok("owner", "keys and NV indices can be made")
	}
	needed := 1
	if contents.NoParent {
		needed++
	}
	// A TPM may report less room than it has, but never none while it has some.
	switch {
	case health.Indices != nil && !errors.Is(health.Indices, tpm.ErrForeign):
		obstacle("room", health.Indices)
	case health.FreeHandles == 0:
		obstacle("room", tpm.ErrFull)
	case health.FreeHandles < needed:
		up.note("room", "the TPM promises room for one more key, and two are needed")
	default:
		up.ok("room", "for at least %d more keys", health.FreeHandles)
	}

	switch ek, err := c.TPM.EK(); {
	case err != nil:
		up.note("EK", fmt.Sprintf("%v; the machine can enrol, but cannot prove its TPM", err))
	case ek.Certificate == nil:
		up.note("EK", fmt.Sprintf("%s with no vendor certificate; invite it by its hash, %s", ek.Kind, ek.Hash))
	default:
		up.ok("EK", "%s with a certificate, hash %s", ek.Kind, ek.Hash)
	}
}

// checkIdentity reports whether the host is enrolled.
func (c *command) checkIdentity(up *checkup) bool {
	bundle, _ := c.BundleIfAny() // checkBroker reports a bad one
	id, err := identity.Read(&c.TPM, bundle)
	var pair *identity.Pair
	if err == nil {
		pair, err = id.Pair()
	}
	switch {
	case errors.Is(err, identity.ErrNotEnrolled):
		up.ok("identity", "none yet")
	case errors.Is(err, identity.ErrNoCertificate):
		up.note("identity", err)
	case errors.Is(err, tpm.ErrForeign): // has a line of its own
	case err != nil:
		up.fail("identity", err)
	case !pair.ValidAt(time.Now()):
		up.note("identity", "by this machine's clock the certificate is not valid: run fleet-renew, and check the clock")
	case id.Copies(pair) < 2 && !id.Changing():
		up.note("identity", "one copy of the certificate is lost or stale: run fleet-renew")
	default:
		up.ok("identity", "enrolled as host %s", pair.HostID)
	}
	return pair != nil
}

func (c *command) checkBroker(ctx context.Context, up *checkup) {
	if c.URL == "" && c.CA == "" {
		up.note("broker", "not checked: give --url and --ca")
		return
	}
	host, err := c.Host(client.Config{})
	if err == nil {
		defer host.Broker.Close()
		err = host.Broker.Ping(ctx)
	}
	if err != nil {
		up.fail("broker", err)
		return
	}
	up.ok("broker", "%s answers, with a certificate from the fleet's CA", c.URL)
}
