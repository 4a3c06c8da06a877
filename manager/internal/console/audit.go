package console

import (
	"errors"
	"net/http"

	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store"
)

// eventTypes are the filter's choices.
var eventTypes = map[string][]string{
	"Enrolment": {
		protocol.EventApproved, protocol.EventDenied, protocol.EventReplaced, protocol.EventReenrolled, protocol.EventAdopted,
		protocol.EventInvited, protocol.EventUninvited,
	},
	"Keys and certificates": {
		protocol.EventRevoked, protocol.EventRetired, protocol.EventAllowed, protocol.EventRenewed, protocol.EventReenrolOrdered,
		protocol.EventRotationRequested, protocol.EventRotationIssued, protocol.EventRotationDone, protocol.EventRotationExpired,
		protocol.EventRecovered, protocol.EventDiscarded, protocol.EventServerCert,
	},
	"Health": {
		store.EventBooted, store.EventAlertRaised, store.EventAlertResolved, protocol.EventAlert, protocol.EventAlertCleared,
		protocol.EventReported, protocol.EventResumed, store.EventFeedRewound,
	},
	"Rollouts": {
		store.EventLabelled, store.EventRolloutStarted, store.EventRolloutWave, store.EventRebootAsked, store.EventRolloutHalted,
		store.EventRolloutResumed, store.EventRolloutCancelled, store.EventRolloutDone,
	},
	"Access": {
		store.EventSignedIn, store.EventPasskeyAdded, store.EventPasskeyRemoved, store.EventLinkMade, store.EventAdminRemoved,
		protocol.EventAdminAdded, protocol.EventAdminRemoved,
	},
}

type auditView struct {
	Host, Actor, Type string // the filters, as typed
	Types             map[string][]string
	Events            []*store.Event
	Pager             pager
}

func (v *visit) auditPage() error {
	view := auditView{Host: v.field("host"), Actor: v.field("actor"), Type: v.field("type"), Types: eventTypes}
	q := store.EventQuery{HostID: view.Host, Actor: view.Actor, Type: view.Type, Before: v.fromID()}
	if view.Host != "" {
		host, err := v.Store.Host(v.ctx, view.Host)
		if err == nil {
			q.HostID = host.ID
		} else if !errors.Is(err, store.ErrNotFound) {
			return err
		}
	}
	events, next, err := v.Store.Events(v.ctx, q)
	if err != nil {
		return err
	}
	view.Events, view.Pager = events, v.idPager(next)
	v.render(http.StatusOK, "audit", view)
	return nil
}
