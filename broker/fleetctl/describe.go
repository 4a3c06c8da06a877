package main

import (
	"fmt"
	"slices"
	"strings"

	"fleetidentity/broker/fleetctl/internal/display"
	"fleetidentity/internal/protocol"
)

// This file puts into words the records that several commands show.

func bindingFields(b protocol.Binding) display.Fields {
	return display.Fields{{"Name", b.Name}, {"Asset tag", b.AssetTag}, {"Location", b.Location}, {"Labels", display.Labels(b.Labels)}}
}

// machineFields keeps what was proved apart from what the machine only says.
func machineFields(proved protocol.Attestation, said protocol.Context) display.Fields {
	f := display.Fields{
		{"Proof", display.Join("; ", proofText[proved.Proof], proved.Note)}, {"Proved EK", proved.EKHash},
		{"Model", model(said)}, {"Serial", said.Serial}, {"UUID", said.UUID},
		{"MAC", said.MAC}, {"Switch port", display.Join(" ", said.Switch, said.Port)},
	}
	if said.EKHash != proved.EKHash {
		f = append(f, [2]string{"Claimed EK", said.EKHash})
	}
	return f
}

// model says "not set" once, where the firmware gives neither vendor nor model.
func model(c protocol.Context) string {
	return display.Join(" ", slices.Compact([]string{c.Vendor, c.Model})...)
}

var proofText = map[protocol.Proof]string{
	protocol.ProofNone:    "none: the key may not be in a TPM",
	protocol.ProofUnknown: "unknown-ek: an EK of unknown origin",
	protocol.ProofInvited: "invited: an EK that we invited",
	protocol.ProofVendor:  "vendor: an EK that a trusted vendor certified",
}

// pendingNote says what makes a request more than a new machine.
func pendingNote(p *protocol.Pending) string {
	var notes []string
	if p.Invitation != nil {
		notes = append(notes, display.Join(" as ", "invited", p.Invitation.Name))
	}
	if p.Reenrols != nil {
		notes = append(notes, "re-enrols "+hostText(p.Reenrols))
	} else if p.Was != nil {
		notes = append(notes, "was "+hostText(p.Was))
	}
	if p.NeedsOverride {
		notes = append(notes, "needs --override")
	}
	return strings.Join(notes, "; ")
}

func hostText(h *protocol.HostRef) string {
	if h.State == protocol.StateRevoked || h.State == protocol.StateRetired {
		return h.State + " host " + h.Name
	}
	return "host " + h.Name
}

func alertText(alert *protocol.Alert) string {
	if alert == nil {
		return ""
	}
	return fmt.Sprintf("%s (%s)", alert.Message, display.Join(", ", alert.Code, display.Prefixed("since ", display.Stamp(alert.Since))))
}

func rotationText(r *protocol.Rotation) string {
	if r == nil {
		return ""
	}
	state := r.State
	switch r.State {
	case protocol.RotationRequested:
		state += ", waiting for the host until " + display.Stamp(r.ExpiresAt)
	case protocol.RotationIssued:
		state += ", waiting for the new key's receipt"
	}
	return fmt.Sprintf("%s (request %s by %s)", state, r.ID, r.By)
}
