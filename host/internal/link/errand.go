package link

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"time"

	"fleetidentity/host/internal/client"
	"fleetidentity/host/internal/clock"
	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/screen"
	"fleetidentity/host/internal/tpm"
	"fleetidentity/internal/trust"
)

// run does an errand with the real TPM and the real broker.
func (h *host) run(ctx context.Context, e errand) outcome {
	bundle, err := trust.Load(identity.DefaultBundle)
	if err != nil {
		return outcome{err: err}
	}
	goal := identity.Goal{LinkInUse: !h.args.NoDot1X, Alert: e.alert, Accepted: e.receipt}
	broker := client.Config{URL: h.args.EnrolURL, Bundle: bundle, Floor: clock.Floor()}
	switch {
	case e.preauth != nil:
		broker.DialTLS = e.preauth.DialTLS
		// The supplicant checks the RADIUS server's certificate against this clock.
		broker.OnTime = func(now time.Time) {
			if err := systemHelper.ask(favour{Clock: now}); err != nil {
				h.log.Warn("cannot set the clock", "error", err)
			}
		}
	case e.lease != nil:
		broker.DialTLS = func(ctx context.Context, network, address string, config *tls.Config) (net.Conn, error) {
			return e.lease.DialTLS(ctx, e.link, network, address, config)
		}
	default:
		goal.Offline = true
	}
	if e.screen != nil {
		desk := screen.New(ctx, e.screen, e.preauth.Port)
		goal.Screen, goal.Describe = desk.Show, desk.Describe
	}
	machine := identity.Host{TPM: &tpm.TPM{Handle: h.args.Handle, Wait: 10 * time.Second}, Bundle: bundle, Broker: client.New(broker)}
	defer machine.Broker.Close()
	result, err := machine.Sync(ctx, goal)

	o := outcome{reenrol: result.Reenrol, err: err}
	_, none := result.Identity.Pair()
	current, currentErr := newPair(result.Identity.Current)
	candidate, candidateErr := newPair(result.Identity.Candidate)
	if why := cmp.Or(none, currentErr, candidateErr); why != nil {
		o.err = cmp.Or(err, why)
	} else {
		o.keys = &keys{current: current, candidate: candidate}
	}
	return o
}

func newPair(p *identity.Pair) (*pair, error) {
	if p == nil {
		return nil, nil
	}
	key, err := p.Key.TSS2()
	return &pair{
		Identity: p.HostID, Chain: trust.EncodePEM(p.TLS().Certificate...), Key: key,
		name: p.Certificate.Subject.CommonName, hostID: p.HostID, keyID: p.Key.ID(), serial: trust.Serial(p.Certificate),
		notBefore: p.Certificate.NotBefore, notAfter: p.NotAfter,
	}, err
}
