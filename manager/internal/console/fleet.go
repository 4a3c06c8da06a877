package console

import (
	"maps"
	"net/http"
	"slices"

	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store"
)

// alertsOnFleetPage is how many of the newest alerts stand above the list.
const alertsOnFleetPage = 3

var (
	hostFlags  = []string{store.FlagOnline, store.FlagOffline, store.FlagAlerting}
	hostStates = []string{protocol.StateActive, protocol.StateRevoked, protocol.StateRetired, protocol.StateUnknown}
	hostProofs = []protocol.Proof{protocol.ProofNone, protocol.ProofUnknown, protocol.ProofInvited, protocol.ProofVendor}
)

type fleetView struct {
	Search, Show, Image, Labels string // the filters, as typed
	Shows, Images               []string
	Proofs                      []protocol.Proof

	Counts store.Counts
	Alerts []*store.Alert
	Hosts  []*store.Host
	Pager  pager
}

func (v *visit) fleetPage() (err error) {
	view := fleetView{
		Search: v.field("q"), Show: v.field("show"), Image: v.field("image"), Labels: v.field("labels"),
		Shows: slices.Concat(hostFlags, hostStates), Proofs: hostProofs,
	}
	if view.Counts, err = v.Store.Counts(v.ctx); err != nil {
		return err
	}
	view.Images = slices.Sorted(maps.Keys(view.Counts.ByImage))
	if view.Image != "" && !slices.Contains(view.Images, view.Image) {
		view.Images = append(view.Images, view.Image)
	}
	if view.Alerts, _, err = v.Store.Alerts(v.ctx, 0, alertsOnFleetPage); err != nil {
		return err
	}
	status := http.StatusOK
	page, err := v.hosts(view)
	if err != nil {
		status = v.refuse(err)
	}
	view.Hosts, view.Pager = page.Hosts, v.searchPager(len(page.Hosts), page.Next)
	v.render(status, "fleet", view)
	return nil
}

func (v *visit) hosts(view fleetView) (page store.HostPage, err error) {
	q := store.HostQuery{Search: view.Search, Image: view.Image, After: v.r.FormValue("from"), Limit: searchRows, Glance: v.glances()}
	if slices.Contains(hostFlags, view.Show) {
		q.Flag = view.Show
	} else if slices.Contains(hostProofs, protocol.Proof(view.Show)) {
		q.Proof = protocol.Proof(view.Show)
	} else {
		q.State = view.Show
	}
	if q.Labels, err = store.ParseLabels(view.Labels); err != nil {
		return page, err
	}
	return v.Store.Hosts(v.ctx, q)
}

func (v *visit) alertsPage() error {
	alerts, next, err := v.Store.Alerts(v.ctx, v.fromID(), 0)
	if err != nil {
		return err
	}
	v.render(http.StatusOK, "alerts", struct {
		Alerts []*store.Alert
		Pager  pager
	}{alerts, v.idPager(next)})
	return nil
}
