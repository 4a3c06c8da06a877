package agent

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"fleetidentity/internal/agentpb"
)

type counting struct {
	Machine
	reboots, checkIns int
	refusal           error
}

func (c *counting) Reboot(context.Context) error  { c.reboots++; return c.refusal }
func (c *counting) CheckIn(context.Context) error { c.checkIns++; return c.refusal }
func (c *counting) Sample() *agentpb.Sample {
	c.reboots++
	return &agentpb.Sample{Rx: float64(c.reboots)}
}

func TestOrders(t *testing.T) {
	order := func(boot string) *agentpb.Reboot { return &agentpb.Reboot{BootId: boot, WithinMs: 60_000} }
	for name, c := range map[string]struct {
		desired           *agentpb.DesiredState
		age               time.Duration
		refusal           error
		reboots, checkIns int
		note              string
	}{
		"nothing wanted":       {desired: &agentpb.DesiredState{}},
		"already there":        {desired: &agentpb.DesiredState{ImageVersion: "A", Reboot: order("this")}},
		"an image alone":       {desired: &agentpb.DesiredState{ImageVersion: "B"}, note: "no order"},
		"this boot, once":      {desired: &agentpb.DesiredState{ImageVersion: "B", Reboot: order("this")}, reboots: 1, note: "rebooting"},
		"the image never came": {desired: &agentpb.DesiredState{ImageVersion: "B", Reboot: order("the last")}, note: "no order"},
		"after the window":     {desired: &agentpb.DesiredState{ImageVersion: "B", Reboot: order("this")}, age: time.Minute, note: "window"},
		"inhibited":            {desired: &agentpb.DesiredState{ImageVersion: "B", Reboot: order("this")}, refusal: errors.New("held"), reboots: 3, note: "held"},
		"check in, once":       {desired: &agentpb.DesiredState{CheckIn: "order"}, checkIns: 1},
		"check-in refused":     {desired: &agentpb.DesiredState{CheckIn: "order"}, refusal: errors.New("denied"), checkIns: 1, note: "denied"},
	} {
		var o orders
		m, status := &counting{refusal: c.refusal}, &agentpb.Status{BootId: "this", ImageVersion: "A"}
		c.desired.Generation = 7
		for range 3 {
			o.apply(t.Context(), m, c.desired, c.age, time.Hour, status)
		}
		if m.reboots != c.reboots || m.checkIns != c.checkIns || !strings.Contains(status.Note, c.note) || (status.AppliedGeneration == 7) != (c.note == "") {
			t.Errorf("%s: %+v, %v", name, m, status)
		}
	}
}

func TestAnOrderLapsesWhileTheMachineSleeps(t *testing.T) {
	var o orders
	m, status := &counting{refusal: errors.New("render holds an inhibitor")}, &agentpb.Status{BootId: "this", ImageVersion: "A"}
	desired := &agentpb.DesiredState{ImageVersion: "B", Reboot: &agentpb.Reboot{BootId: "this", WithinMs: 60_000}}
	o.apply(t.Context(), m, desired, 0, time.Hour, status)
	m.refusal = nil
	o.apply(t.Context(), m, desired, time.Second, 9*time.Hour, status)
	if m.reboots != 1 || !strings.Contains(status.Note, "render") {
		t.Fatalf("%d tries, and the note %q", m.reboots, status.Note)
	}
}

func TestTheQueueKeepsTheNewest(t *testing.T) {
	a := &Agent{Machine: &counting{}}
	for range agentpb.MaxSamples + 5 {
		a.sample()
	}
	if got := a.drain(); len(got) != agentpb.MaxSamples || got[0].Rx != 6 {
		t.Fatalf("%d samples, from %v", len(got), got[0])
	}
}

func TestANewOrderFollowsARebootThatNeverCame(t *testing.T) {
	var o orders
	m, status := &counting{}, &agentpb.Status{BootId: "this", ImageVersion: "A"}
	for range 2 {
		o.apply(t.Context(), m, &agentpb.DesiredState{ImageVersion: "B", Reboot: &agentpb.Reboot{BootId: "this", WithinMs: 60_000}}, 0, time.Hour, status)
	}
	if m.reboots != 2 {
		t.Fatalf("%d tries, and the note %q", m.reboots, status.Note)
	}
}
