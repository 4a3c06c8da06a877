package console

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store"
)

// A new rollout's review counts up to selectedCount hosts and names selectedNames of them.
const selectedCount, selectedNames = 500, 12

// memberStates is the order of a progress bar and its legend.
var memberStates = []string{
	store.MemberHealthy, store.MemberFailed, store.MemberDeferred, store.MemberAsked, store.MemberMapped, store.MemberSkipped, store.MemberWaiting,
}

// A segment is the hosts in one state. From and Width are percentages.
type segment struct {
	toned
	Hosts       int
	From, Width float64
}

func progress(r *store.Rollout) (bar []segment) {
	at := 0.0
	for _, state := range memberStates {
		if n := r.Counts[state]; n > 0 {
			width := 100 * float64(n) / float64(r.Total)
			bar = append(bar, segment{marked(state), n, at, width})
			at += width
		}
	}
	return bar
}

func (v *visit) rolloutsPage() error {
	rollouts, next, err := v.Store.Rollouts(v.ctx, v.fromID(), 20)
	if err != nil {
		return err
	}
	v.render(http.StatusOK, "rollouts", struct {
		Rollouts []*store.Rollout
		Pager    pager
		Here     string
	}{rollouts, v.idPager(next), v.here()})
	return nil
}

type newRolloutView struct {
	Form   url.Values
	Review bool
	Spec   store.RolloutSpec
	Count  string
	Hosts  []*store.Host
}

// Defaults are what the form's empty numbers mean.
func (newRolloutView) Defaults() store.RolloutSpec {
	return store.RolloutSpec{FirstWave: store.DefaultFirstWave, WaveSize: store.DefaultWaveSize, Timeout: store.DefaultTimeout, Settle: store.DefaultSettle}
}

// newRolloutPage is the form or, once that is sent, a review of whom it would reboot.
func (v *visit) newRolloutPage() error {
	if v.field("image") == "" || v.field("edit") != "" {
		v.render(http.StatusOK, "newrollout", newRolloutView{Form: v.r.Form})
		return nil
	}
	spec, err := v.rolloutSpec()
	if err != nil {
		return v.refuseRollout(err)
	}
	page, err := v.Store.Hosts(v.ctx, store.HostQuery{State: protocol.StateActive, Labels: spec.Selector, Limit: selectedCount, Glance: true})
	if err != nil {
		return err
	}
	if len(page.Hosts) == 0 && page.Next == "" {
		return v.refuseRollout(badInput("no active host has all of these labels"))
	}
	view := newRolloutView{Form: v.r.Form, Review: true, Spec: spec, Count: count(len(page.Hosts), "host"), Hosts: page.Hosts[:min(len(page.Hosts), selectedNames)]}
	if page.Next != "" {
		if view.Count, err = v.atMost(spec.Selector); err != nil {
			return err
		}
	}
	v.render(http.StatusOK, "newrollout", view)
	return nil
}

// atMost bounds a selection by the store's counters, which cost the same in any fleet.
func (v *visit) atMost(selector store.Labels) (string, error) {
	counts, err := v.Store.Counts(v.ctx)
	n := counts.ByState[protocol.StateActive]
	if err != nil || len(selector) == 0 {
		return count(n, "host"), err
	}
	labelled, err := v.Store.LabelCounts(v.ctx)
	for key, value := range selector {
		n = min(n, labelled[key+"="+value])
	}
	return "up to " + count(n, "host"), err
}

func (v *visit) refuseRollout(err error) error {
	v.render(v.refuse(err), "newrollout", newRolloutView{Form: v.r.Form})
	return nil
}

// rolloutSpec fills in the defaults, so that a review shows the numbers that will hold.
func (v *visit) rolloutSpec() (spec store.RolloutSpec, err error) {
	spec.Selector, err = store.ParseLabels(v.r.FormValue("labels"))
	whole := func(field string) int {
		n, bad := strconv.ParseUint(cmp.Or(v.field(field), "0"), 10, 16)
		if bad != nil {
			err = badInput("%q is not a whole number from 0 to 65535", v.field(field))
		}
		return int(n)
	}
	spec.Image, spec.Window = v.field("image"), store.Window(v.field("window"))
	spec.FirstWave, spec.WaveSize, spec.MaxFailures = whole("first_wave"), whole("wave_size"), whole("max_failures")
	spec.Timeout, spec.Settle = time.Duration(whole("timeout"))*time.Minute, time.Duration(whole("settle"))*time.Minute
	if err == nil {
		err = spec.Complete()
	}
	return spec, err
}

func (v *visit) startRollout() error {
	spec, err := v.rolloutSpec()
	if err != nil {
		return v.refuseRollout(err)
	}
	rollout, err := v.Store.CreateRollout(v.ctx, v.session.Name, spec)
	if err != nil {
		return v.refuseRollout(err)
	}
	report := "Started, for " + count(rollout.Total, "host") + "."
	if rollout.Selecting != "" {
		report = "Started. It is still taking in its hosts."
	}
	return v.tell(fmt.Sprint("/rollouts/", rollout.ID), "good", report)
}

// rolloutID is 0, which no rollout has, unless the path holds a number.
func (v *visit) rolloutID() int64 {
	id, _ := strconv.ParseInt(v.r.PathValue("id"), 10, 64)
	return id
}

func (v *visit) rolloutPage() error {
	rollout, err := v.Store.Rollout(v.ctx, v.rolloutID())
	if err != nil {
		return err
	}
	show := v.field("show")
	members, next, err := v.Store.Members(v.ctx, rollout.ID, show, v.field("from"), 0)
	if err != nil {
		return err
	}
	v.render(http.StatusOK, "rollout", struct {
		*store.Rollout
		Members    []*store.Member
		Pager      pager
		Show, Here string
	}{rollout, members, v.pager(next), show, v.here()})
	return nil
}

func (v *visit) steerRollout() error {
	err := v.Store.SteerRollout(v.ctx, v.session.Name, v.rolloutID(), v.field("state"))
	return v.done(fmt.Sprint("/rollouts/", v.rolloutID()), err, "The rollout is "+v.field("state")+".")
}
