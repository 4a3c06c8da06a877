package console

import (
	"context"
	"net/http"
	"time"

	"fleetidentity/manager/internal/people"
	"fleetidentity/manager/internal/store"
)

// FirstAdminLink returns a one-time link that makes the first admin, or "" if there is one.
func FirstAdminLink(ctx context.Context, st *store.Store, consoleURL string) (string, error) {
	origin, err := people.Origin(consoleURL)
	if err != nil {
		return "", err
	}
	token, err := people.New(st).FirstLink(ctx)
	if err != nil || token == "" {
		return "", err
	}
	return people.URL(origin, token), nil
}

type adminsView struct {
	People   []people.Person
	Me       people.Session
	Mine     []people.Passkey
	Removing string // waits for confirmation

	Link      string
	LinkFor   string // empty for one's own
	LinkLasts time.Duration
}

func (v *visit) adminsPage() error { return v.showAdmins(adminsView{}) }

func (v *visit) showAdmins(view adminsView) (err error) {
	view.Me = v.session
	if view.People, err = v.people.List(v.ctx); err != nil {
		return err
	}
	for _, person := range view.People {
		switch person.Name {
		case v.session.Name:
			view.Mine = person.Passkeys
		case v.field("remove"):
			view.Removing = person.Name
		}
	}
	v.render(http.StatusOK, "admins", view)
	return nil
}

func (v *visit) inviteAdmin() error {
	name := v.field("name")
	token, err := v.people.Invite(v.ctx, v.session, name)
	if err == nil {
		err = v.record(store.EventLinkMade, "for "+name)
	}
	if err != nil {
		return v.done("/admins", err, "")
	}
	return v.showAdmins(adminsView{Link: people.URL(v.origin, token), LinkFor: name, LinkLasts: people.LinkLifetime})
}

func (v *visit) addPasskey() error {
	token, err := v.people.DeviceLink(v.ctx, v.session)
	if err == nil {
		err = v.record(store.EventLinkMade, "for another passkey")
	}
	if err != nil {
		return err
	}
	return v.showAdmins(adminsView{Link: people.URL(v.origin, token), LinkLasts: people.DeviceLinkLifetime})
}

func (v *visit) removeAdmin() error {
	name := v.field("name")
	err := v.people.Remove(v.ctx, v.session, name)
	if err == nil {
		err = v.record(store.EventAdminRemoved, name)
	}
	return v.done("/admins", err, "Removed "+name+".")
}

func (v *visit) removePasskey() error {
	label, err := v.people.RemovePasskey(v.ctx, v.session, v.r.PostFormValue("id"))
	if err == nil {
		err = v.record(store.EventPasskeyRemoved, label)
	}
	return v.done("/admins", err, "Removed the passkey "+label+" and ended its sessions.")
}
