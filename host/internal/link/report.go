package link

import (
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"fleetidentity/host/internal/nqn"
	"fleetidentity/host/internal/splash"
	"fleetidentity/host/internal/status"
)

// published is what the world was last told.
type published struct {
	status status.Status
	screen splash.Screen
}

// publish updates the status file and the screen, if either would change.
func (k *keeper) publish() {
	state, screen := k.describe()
	r := &k.report
	if state != r.State {
		r.State, r.Since = state, time.Now().UTC()
		k.log.Info("link", "state", state)
	}
	r.Detail, r.Enrolling, r.Alert = screen.State, screen.Words != "", k.shelved
	r.Dot1X, r.MACsec = !k.args.NoDot1X, k.args.MACsec()
	if pair := k.keys.any(); pair != nil {
		r.Name, r.HostID, r.HostNQN = pair.name, pair.hostID, nqn.Host(k.args.NQNPrefix, pair.hostID)
	}
	if p := k.foremost(); p != nil {
		r.Port, r.MAC = p.Name, p.MAC.String()
	}
	r.Interface, r.Address = k.on.Name, ""
	if k.lease != nil {
		r.Address, r.DNS, r.Domain = k.lease.Addr.String(), k.lease.DNS, k.lease.Domain
	}
	if !reflect.DeepEqual(*r, k.shown.status) {
		k.sys.publish(*r)
	}
	if screen.Problem && screen.Device == "" && r.MAC != "" { // for whoever reads it out over the phone
		screen.Device = strings.TrimSpace("MAC " + r.MAC + "   " + r.Name)
	}
	if screen != k.shown.screen {
		k.sys.show(screen)
	}
	k.shown = published{*r, screen}
}

// foremost returns the port that has come furthest, or nil if there is none.
func (k *keeper) foremost() *port {
	if p, _, _ := k.carrying(); p != nil {
		return p
	}
	for _, good := range []func(*port) bool{
		func(p *port) bool { return p.fault != nil && p.fault.Code != alertSilent },
		func(p *port) bool { return p.Carrier },
		func(*port) bool { return true },
	} {
		if i := slices.IndexFunc(k.ports, good); i >= 0 {
			return k.ports[i]
		}
	}
	return nil
}

// describe says where the link stands. docs/boot.md lists every sentence.
func (k *keeper) describe() (status.State, splash.Screen) {
	p, pair := k.foremost(), k.keys.any()
	switch {
	case k.lease != nil:
		return status.Up, progress("The network is up")
	case k.client != nil && due(k.since.Add(addressLimit)):
		return status.Addressing, problem("No DHCP server answers on "+k.on.Name, "Check the DHCP server and the VLAN")
	case k.client != nil:
		return status.Addressing, progress("Getting an address")
	case k.notice != nil:
		return status.Recovering, *k.notice
	case !k.read:
		return status.Starting, progress("Reading this machine's identity")
	case pair == nil && k.checkInErr != nil:
		return status.Failed, problem("This machine has no usable identity", k.checkInErr.Error())
	case pair == nil:
		return status.Failed, problem("This machine has no usable identity", sentence(k.keyErr))
	case p == nil && k.args.Interface != "":
		return status.NoCarrier, progress("Waiting for the network port " + k.args.Interface)
	case p == nil:
		return status.NoCarrier, progress("Waiting for a wired network port")
	case !p.Carrier:
		return status.NoCarrier, progress("Waiting for a network cable")
	case k.probeErr != nil:
		return status.Addressing, problem("Cannot reach the storage target", k.probeErr.Error())
	case k.args.NoDot1X:
		return status.Addressing, progress("Getting an address")
	case k.admitted() != nil && p.fault == nil:
		return status.Securing, progress("Encrypting the link")
	case p.fault != nil && k.checkInErr != nil:
		// What the broker said, or that it is away, is worth more than general advice.
		return status.Refused, problem(p.fault.Message, k.checkInErr.Error())
	case p.fault != nil:
		return status.Refused, problem(p.fault.Message, p.fault.remedy)
	case !pair.valid() && k.checkInErr != nil:
		return status.Recovering, problem("The certificate has expired or the clock is wrong", k.checkInErr.Error())
	case !pair.valid():
		return status.Recovering, progress("Renewing the certificate and checking the clock")
	}
	return status.Authenticating, progress("Signing in to the network")
}

func sentence(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func progress(text string) splash.Screen { return splash.Screen{State: text} }

// problem joins its parts as sentences.
func problem(parts ...string) splash.Screen {
	var sentences []string
	for _, s := range parts {
		if s = strings.TrimRight(s, "."); s != "" {
			first, size := utf8.DecodeRuneInString(s)
			sentences = append(sentences, string(unicode.ToUpper(first))+s[size:]+".")
		}
	}
	return splash.Screen{State: strings.Join(sentences, " "), Problem: true}
}
