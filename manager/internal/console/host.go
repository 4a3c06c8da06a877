package console

import (
	"net/http"
	"net/url"
	"slices"
	"time"

	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store"
)

// historyRows is how many of a host's events its page shows; the audit page has the rest.
const historyRows = 12

// A hostAct is one of the broker's acts, as the page offers it.
type hostAct struct {
	Name, Title, Tone string
	Effect, Done      string
	fits              func(*store.Host) bool
}

func inState(states ...string) func(*store.Host) bool {
	return func(h *store.Host) bool { return slices.Contains(states, h.State) }
}

var hostActs = []hostAct{{
	Name: protocol.ActAdopt, Title: "Adopt", Done: "Adopted.", fits: inState(protocol.StateUnknown),
	Effect: "The broker was restored and has forgotten this host. Adopting it lets it renew again, under your name.",
}, {
	Name: protocol.ActAllow, Title: "Allow renewal", Done: "It may renew at its next check-in.",
	Effect: "Its certificate has run out. Past the grace period it can renew only if you allow it, once.",
	fits:   func(h *store.Host) bool { return h.State == protocol.StateActive && expired(h) && !h.Allowed },
}, {
	Name: protocol.ActRotate, Title: "Rotate the key", Done: "Rotation requested.", fits: inState(protocol.StateActive),
	Effect: "The host makes a new key in its TPM, with nobody at the desk. The old key works until the new one has proved itself.",
}, {
	Name: protocol.ActReenrol, Title: "Order to re-enrol", Done: "Ordered to re-enrol: its new words must be approved within 30 days.",
	Effect: "The host makes a new key and shows six words, which someone must approve. It keeps its host ID. This is the way back for a revoked host.",
	fits:   inState(protocol.StateActive, protocol.StateRevoked, protocol.StateRetired),
}, {
	Name: protocol.ActRevoke, Title: "Revoke", Tone: "bad", Done: "Revoked.",
	Effect: "For a lost or stolen machine. It loses the network, its root disk and the manager, and none of its keys is ever signed again. This also withdraws an order to re-enrol.",
	fits: func(h *store.Host) bool {
		return h.State == protocol.StateActive || h.State == protocol.StateRevoked && h.Reenrol != nil
	},
}, {
	Name: protocol.ActRetire, Title: "Retire", Tone: "bad", Done: "Retired.", fits: inState(protocol.StateActive, protocol.StateRevoked),
	Effect: "For a machine that leaves the fleet. Its certificates are revoked and its name becomes free. Its history stays.",
}}

type hostView struct {
	*store.Host
	Ordered   bool // to re-enrol, and the order has not run out
	LabelText string
	Acts      []hostAct
	Charts    []chart
	Events    []*store.Event
}

func (v *visit) hostPage() error { return v.showHost(http.StatusOK) }

func (v *visit) showHost(status int) error {
	host, err := v.Store.Host(v.ctx, v.r.PathValue("host"))
	if err != nil {
		return err
	}
	samples, err := v.Store.Samples(v.ctx, host.ID)
	if err != nil {
		return err
	}
	view := hostView{Host: host, LabelText: store.Labels(host.Labels).String(), Charts: charts(samples)}
	view.Ordered = host.Reenrol != nil && time.Now().Before(host.Reenrol.ExpiresAt)
	if v.r.PostForm.Has("labels") {
		view.LabelText = v.r.PostForm.Get("labels")
	}
	for _, act := range hostActs {
		if act.fits(host) {
			view.Acts = append(view.Acts, act)
		}
	}
	if view.Events, _, err = v.Store.Events(v.ctx, store.EventQuery{HostID: host.ID, Limit: historyRows}); err != nil {
		return err
	}
	v.render(status, "host", view)
	return nil
}

func (v *visit) hostPath() string { return "/hosts/" + url.PathEscape(v.r.PathValue("host")) }

func (v *visit) setLabels() error {
	labels, err := store.ParseLabels(v.r.PostFormValue("labels"))
	if err == nil {
		err = v.Store.SetLabels(v.ctx, v.session.Name, v.r.PathValue("host"), labels)
	}
	if err != nil {
		return v.showHost(v.refuse(err))
	}
	return v.tell(v.hostPath(), "good", "Labels saved.")
}

func (v *visit) act() error {
	i := slices.IndexFunc(hostActs, func(act hostAct) bool { return act.Name == v.r.PathValue("act") })
	if i < 0 {
		return protocol.Errorf(protocol.CodeNotFound, "that cannot be done to a host")
	}
	outcome, err := v.broker().Act(v.ctx, v.r.PathValue("host"), hostActs[i].Name, v.field("reason"))
	if outcome.Warning != "" {
		return v.tell(v.hostPath(), "warn", v.onceListed(hostActs[i].Done+" "+sentence(outcome.Warning)))
	}
	return v.changed(v.hostPath(), err, hostActs[i].Done)
}
