package link

import (
	"context"
	"time"

	"fleetidentity/host/internal/nic"
	"fleetidentity/host/internal/supplicant"
)

const (
	silenceLimit  = 30 * time.Second // for the switch to begin, before we call it a fault
	exchangeLimit = 30 * time.Second // for one EAP-TLS exchange
	securingLimit = 12 * time.Second // for MACsec keys; MKA itself gives up after 6 to 8 s
	hangLimit     = 30 * time.Second // for the supplicant to say anything; a TPM can hold it for seconds
	pollEvery     = 2 * time.Second
	longestHold   = 2 * time.Minute
)

// session is the life of one supplicant. Any fault ends it, and the next one
// starts from nothing: wpa_supplicant does not recover MACsec by itself.
type session struct {
	process
	cancel context.CancelFunc

	offered  *pair // in the supplicant's files
	ready    bool  // it has confirmed those files
	trying   *pair // presented in the exchange under way, if that is certain
	accepted *pair // by the last exchange whose pair is certain
	secured  bool

	exchange  time.Time // deadline of the exchange under way, or zero
	securing  time.Time // deadline for MACsec keys
	asking    time.Time // when we began to ask for an exchange, or zero
	nextStart time.Time
	starts    int
	unheard   int // polls since it last said anything; a stall of the whole machine adds one
	nextPoll  time.Time

	macsecKeys      int
	reauthenticated bool
}

func (k *keeper) begin(p *port, pair *pair) {
	ctx, cancel := context.WithCancel(context.Background())
	s := &session{cancel: cancel, offered: pair, nextPoll: after(pollEvery)}
	post := k.poster(ctx)
	var err error
	if s.process, err = k.sys.supplicant(p.Link, pair.Credentials, func(e supplicant.Event) { post(func() { k.hear(p, s, e) }) }); err != nil {
		cancel()
		k.fail(p, newFault(alertSupplicant, "The supplicant cannot start: "+err.Error(), "The image is at fault."))
		return
	}
	p.session = s
}

// end stops a port's session, if it has one.
func (k *keeper) end(p *port) {
	s := p.session
	if s == nil {
		return
	}
	if s.accepted != nil {
		k.dropAddress()
	}
	p.session = nil
	s.cancel()
	s.Stop()
	if err := k.sys.removeMACsec(p.Link); err != nil {
		k.log.Warn("cannot remove the MACsec interface", "error", err)
	}
}

// restart replaces a session that has worked, at once.
func (k *keeper) restart(p *port, why string) {
	k.log.Warn("starting 802.1X again", "port", p.Name, "because", why)
	k.end(p)
}

// fail ends a session, tells the broker why, and holds the next one back.
func (k *keeper) fail(p *port, f *fault) {
	k.end(p)
	p.failures++
	p.hold = after(backoff(p.failures, 2*time.Second, longestHold))
	k.complain(p, f)
}

func (k *keeper) complain(p *port, f *fault) {
	k.log.Warn("802.1X failed", "port", p.Name, "reason", f.Message)
	p.fault, k.complaint = f, &f.Alert
}

// hear takes in what a supplicant reports.
func (k *keeper) hear(p *port, s *session, e supplicant.Event) {
	s.unheard = 0
	switch e.Kind {
	case supplicant.Ready:
		s.ready, s.nextStart = true, time.Time{}
	case supplicant.Started:
		if due(s.exchange) { // a switch that starts over and over gets no more time
			s.exchange = after(exchangeLimit)
		}
		if s.trying = nil; s.ready {
			s.trying = s.offered
		}
	case supplicant.Accepted:
		k.accept(p, s)
	case supplicant.Refused:
		k.report.Refusals++
		if k.isCandidate(s.trying) && k.keys.current != nil {
			k.restart(p, "the new key was refused")
			k.shelveCandidate("was refused: " + e.Reason)
			return
		}
		k.candidateAt = time.Time{} // the old key is no better, so the new one deserves another turn
		k.fail(p, newFault(alertRefused, "The network refused this machine: "+e.Reason, "Tell your administrator."))
	case supplicant.Report:
		switch {
		case s.secured && !k.args.NoMACsec && !e.Peer:
			k.restart(p, "the switch has left MACsec key agreement")
		case s.reauthenticated && s.macsecKeys > 0 && e.Keys > s.macsecKeys:
			// After a re-authentication, wpa_supplicant 2.10 can take a new key but no
			// longer switch to it, and the link would die with every sign of health.
			k.restart(p, "the switch changed the MACsec key after a re-authentication")
		}
		s.macsecKeys = e.Keys
	case supplicant.Exited:
		k.crashed(p, s, e.Reason)
	}
}

func (k *keeper) crashed(p *port, s *session, reason string) {
	k.report.SupplicantRestarts++
	if s.secured {
		k.restart(p, "the supplicant stopped: "+reason)
	} else {
		k.fail(p, newFault(alertSupplicant, "The supplicant stopped: "+reason, "Tell your administrator."))
	}
}

func (k *keeper) accept(p *port, s *session) {
	k.report.Authentications++
	if s.accepted == nil {
		s.securing, s.accepted = after(securingLimit), s.offered // its files have never changed
		k.leavePreauth()
		for _, other := range k.ports {
			if other != p {
				k.end(other)
				other.hold = after(securingLimit) // should this port fail, it retries alone
			}
		}
	} else {
		s.reauthenticated = true
		k.recheckAddress()
		if s.trying != nil {
			s.accepted = s.trying
		}
	}
	s.trying, s.exchange, s.asking, s.starts = nil, time.Time{}, time.Time{}, 0
	k.report.Serial, k.report.NotAfter = s.accepted.serial, s.accepted.notAfter
	k.log.Info("802.1X accepted", "port", p.Name, "serial", s.accepted.serial)
}

// advance does what time and the state of the interfaces ask of a session.
func (k *keeper) advance(p *port, s *session) {
	if due(s.nextPoll) {
		if s.unheard++; s.unheard > int(hangLimit/pollEvery) {
			k.crashed(p, s, "it does not answer")
			return
		}
		s.Poll()
		s.nextPoll = after(pollEvery)
	}
	if s.accepted == nil {
		k.authenticate(p, s)
		return
	}
	link, secured := k.secureLink(p)
	switch {
	case secured && k.deaf(p, link):
		k.restart(p, "nothing comes back over MACsec")
	case secured:
		s.secured, p.failures, p.fault = true, 0, nil
		k.changePair(p, s)
	case s.secured:
		k.restart(p, "MACsec has stopped")
	case due(s.securing):
		k.fail(p, newFault(alertMACsec, "The switch accepted this machine but did not agree MACsec keys", "Check MACsec on the switch port."))
	}
}

// secureLink returns the one interface of an accepted port that may hold an address.
func (k *keeper) secureLink(p *port) (nic.Link, bool) {
	if k.args.NoMACsec {
		return p.Link, p.Carrier
	}
	for _, l := range k.links {
		if l.Parent == p.Index && l.Name == secureName && l.Up && l.Carrier && l.Encrypts {
			return l, true
		}
	}
	return nic.Link{}, false
}

// authenticate drives a session to its first verdict.
func (k *keeper) authenticate(p *port, s *session) {
	switch {
	case !s.offered.is(k.choice()):
		k.end(p)
	case !s.exchange.IsZero():
		if due(s.exchange) {
			if k.isCandidate(s.offered) && k.keys.current != nil {
				k.shelveCandidate("got no verdict")
			}
			k.fail(p, newFault(alertSilent, "The switch began 802.1X but RADIUS gave no verdict", "Check the RADIUS server."))
		}
	case p.Carrier && s.ready:
		k.ask(p, s, 3*time.Second)
		if due(s.asking.Add(silenceLimit)) {
			p.failures++
			s.asking = after(backoff(p.failures, silenceLimit, 10*time.Minute))
			k.complain(p, newFault(alertSilent, "The switch does not answer 802.1X on "+p.Name, "Check the cable's socket and the switch port."))
		}
	}
}

// ask repeats EAPOL-Start, soon at first: a switch may see the link later than we do.
func (k *keeper) ask(p *port, s *session, slowest time.Duration) {
	if s.asking.IsZero() {
		s.asking = time.Now()
	}
	if due(s.nextStart) {
		s.starts++
		s.nextStart = after(backoff(s.starts, time.Second, slowest))
		if err := s.Authenticate(); err != nil {
			k.log.Warn("cannot send EAPOL-Start", "port", p.Name, "error", err)
		}
	}
}

// changePair hands a working session the pair that it should present. A renewed
// certificate waits there for the switch's next re-authentication. A new key is
// put to the test at once, because its receipt waits for the verdict.
func (k *keeper) changePair(p *port, s *session) {
	if want := k.choice(); want != nil && s.ready && !s.offered.is(want) {
		// The supplicant may read the files at any point of an exchange under way.
		s.offered, s.trying, s.ready, s.starts = want, nil, false, 0
		if err := s.Use(want.Credentials); err != nil {
			k.restart(p, err.Error())
		}
		return
	}
	if !s.ready || s.offered.keyID == s.accepted.keyID {
		return
	}
	switch {
	case !due(s.exchange):
	case k.isCandidate(s.trying) && k.keys.current != nil:
		k.shelveCandidate("got no verdict")
	default: // a switch that ignores us sees the key at its own next re-authentication
		k.ask(p, s, time.Hour)
	}
}
