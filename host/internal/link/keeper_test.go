package link

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/nic"
	"fleetidentity/host/internal/splash"
	"fleetidentity/host/internal/status"
	"fleetidentity/host/internal/supplicant"
	"fleetidentity/internal/protocol"
)

// quick is a boot with no wait but the switch's.
const quick = eapTime + mkaTime + 50*time.Millisecond

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestHealthyBootWaitsOnlyForTheSwitchAndNeedsNoBroker(t *testing.T) {
	boot(t, nil, func(t *testing.T, w *world) {
		w.reach(status.Up, quick)
		w.pass(time.Hour)
		equal(t, "states", w.states[len(w.states)-4:], []status.State{status.Authenticating, status.Securing, status.Addressing, status.Up})
		equal(t, "check-ins", len(w.checkIns), 0)
		equal(t, "supplicants", w.started, 1)
		equal(t, "interface", w.status.Interface, "macsec0")
		equal(t, "hostnqn", w.status.HostNQN, "nqn.2026-01.org.example:host-abababababababababababababababab")
	})
}

func TestLateCable(t *testing.T) {
	boot(t, func(w *world) { w.links[0].Carrier = false }, func(t *testing.T, w *world) {
		w.pass(time.Hour)
		w.reach(status.NoCarrier, 0)
		w.cable(1, true)
		w.reach(status.Up, quick)
		equal(t, "check-ins", len(w.checkIns), 0)
	})
}

func TestLinkComesBack(t *testing.T) {
	macsec := func(w *world) *nic.Link { return &w.links[len(w.links)-1] }
	for name, fault := range map[string]func(*world){
		"cable pulled":     func(w *world) { w.cable(1, false); w.pass(time.Minute); w.cable(1, true) },
		"supplicant crash": func(w *world) { w.processes[1].say(supplicant.Event{Kind: supplicant.Exited}) },
		"supplicant hang":  func(w *world) { w.do(func() { w.processes[1].hung = true }); w.pass(hangLimit + 2*pollEvery) },
		"switch restart":   func(w *world) { w.do(func() { w.processes[1].peer = false }); w.pass(pollEvery) },
		"data lost":        func(w *world) { w.do(func() { w.deafUntil = 1 }); w.pass(deafLimit + pollEvery) },
		"MACsec down":      func(w *world) { w.do(func() { macsec(w).Up = false }) },
		"encryption off":   func(w *world) { w.do(func() { macsec(w).Encrypts = false }) },
		"port replugged": func(w *world) {
			w.do(func() { w.links = nil })
			w.pass(time.Minute)
			w.do(func() { w.links = []nic.Link{wired(1)}; w.links[0].Index = 9 })
		},
		"new MACsec key after re-authentication": func(w *world) {
			w.pass(pollEvery)
			_ = w.processes[1].Authenticate()
			w.pass(time.Minute)
			w.do(func() { w.processes[1].keys++ })
			w.pass(pollEvery)
		},
	} {
		t.Run(name, func(t *testing.T) {
			boot(t, nil, func(t *testing.T, w *world) {
				w.reach(status.Up, quick)
				fault(w)
				w.pass(quick)
				w.reach(status.Up, 0)
				equal(t, "supplicants", w.started, 2)
				equal(t, "leases", w.status.Leases, 2)
				equal(t, "check-ins", len(w.checkIns), 0)
			})
		})
	}
}

func TestADeafLinkIsRestartedEverMoreSlowly(t *testing.T) {
	boot(t, nil, func(t *testing.T, w *world) {
		w.reach(status.Up, quick)
		w.do(func() { w.deafUntil = 1000 })
		w.pass(time.Hour)
		if w.started < 5 || w.started > 20 {
			t.Errorf("%d sessions in an hour", w.started)
		}
	})
}

func TestRenamedPortKeepsItsLink(t *testing.T) {
	boot(t, func(w *world) { w.args.Interface, w.args.NoMACsec = "eth1", true }, func(t *testing.T, w *world) {
		w.reach(status.Up, quick)
		w.do(func() { w.links[0].Name = "enp0s3" })
		w.pass(time.Minute)
		equal(t, "status", []any{w.status.State, w.status.Port, w.status.Interface, w.status.Leases}, []any{status.Up, "enp0s3", "enp0s3", 1})
	})
}

func TestLinkComesBackWhileTheTPMIsLocked(t *testing.T) {
	boot(t, nil, func(t *testing.T, w *world) {
		w.reach(status.Up, quick)
		lock := make(chan struct{})
		defer close(lock)
		w.do(func() { w.tpmLocked = lock })
		w.wake <- struct{}{}
		w.processes[1].say(supplicant.Event{Kind: supplicant.Exited})
		w.pass(quick)
		w.reach(status.Up, 0)
	})
}

func TestNeverFallsBackToPlaintext(t *testing.T) {
	boot(t, func(w *world) { w.plaintext = true }, func(t *testing.T, w *world) {
		w.pass(10 * time.Minute)
		equal(t, "leases", w.status.Leases, 0)
		w.wantScreen("did not agree MACsec keys")
		equal(t, "alerts", w.alerts(), []string{alertMACsec})
	})
}

func TestRefusalIsShownReportedAndRetriedSlowly(t *testing.T) {
	boot(t, func(w *world) {
		w.refuse["1"] = "the RADIUS server says: certificate revoked"
		w.broker = func(context.Context, errand) outcome {
			return outcome{err: protocol.Errorf(protocol.CodeRevoked, "this host was revoked: stolen")}
		}
	}, func(t *testing.T, w *world) {
		w.pass(time.Hour)
		w.wantScreen("refused this machine", "certificate revoked", "stolen")
		if n := w.status.Refusals; n < 30 || n > 50 {
			t.Errorf("%d tries in an hour, want 30 to 50", n)
		}
		if slices.ContainsFunc(w.checkIns, func(e errand) bool { return e.screen != nil }) {
			t.Error("a refusal led to an enrolment")
		}
		w.do(func() { clear(w.refuse); w.broker = brokerUp })
		w.reach(status.Up, longestHold+quick)
		w.pass(2 * longestHold)
		equal(t, "alerts", w.alerts(), []string{alertRefused, "none"})
	})
}

func TestSilenceIsShownAndReported(t *testing.T) {
	for want, silence := range map[string]func(*world, bool){
		"does not answer 802.1X on eth1": func(w *world, on bool) { w.silent[1] = on },
		"RADIUS gave no verdict":         func(w *world, on bool) { w.noVerdict = on },
	} {
		boot(t, func(w *world) { silence(w, true); w.broker = brokerUp }, func(t *testing.T, w *world) {
			w.pass(time.Minute)
			w.wantScreen(want)
			equal(t, "alerts", w.alerts(), []string{alertSilent})
			w.do(func() { silence(w, false) })
			w.reach(status.Up, time.Minute)
		})
	}
}

func TestSlowCheckInDoesNotHoldTheLinkBack(t *testing.T) {
	boot(t, func(w *world) {
		w.silent[1] = true
		w.broker = func(ctx context.Context, _ errand) outcome { <-ctx.Done(); return outcome{err: ctx.Err()} }
	}, func(t *testing.T, w *world) {
		w.pass(silenceLimit + 5*time.Second)
		equal(t, "pre-auth networks", w.preauths, 1)
		w.do(func() { clear(w.silent) })
		w.reach(status.Up, 4*time.Second+quick)
	})
}

func renews(w *world) func(context.Context, errand) outcome {
	return func(context.Context, errand) outcome {
		w.do(func() { w.tpm.current = testPair("old", "2") })
		return outcome{}
	}
}

func TestExpiredCertificateIsRenewedBeforeItIsTried(t *testing.T) {
	boot(t, func(w *world) { w.broker = renews(w); w.tpm.current.notAfter = after(time.Hour) }, func(t *testing.T, w *world) {
		w.reach(status.Up, quick)
		w.cable(1, false) // as in a suspend
		w.pass(2 * time.Hour)
		w.cable(1, true)
		w.pass(time.Second)
		w.reach(status.Up, quick)
		equal(t, "accepted", w.accepted, []string{"1", "2"})
		equal(t, "check-ins", len(w.checkIns), 1)
	})
}

func TestExpiredAtBootWaitsForTheBroker(t *testing.T) {
	boot(t, func(w *world) { w.tpm.current.notAfter = after(-time.Minute); w.refuse["1"] = "certificate expired" }, func(t *testing.T, w *world) {
		w.pass(time.Second)
		w.wantScreen("has expired or the clock is wrong", "Cannot reach the broker")
		w.pass(time.Hour)
		w.do(func() { w.broker = renews(w) })
		w.reach(status.Up, longestHold+time.Second+quick)
	})
}

func TestClockSlightlyBehindBootsWithTheBrokerDown(t *testing.T) {
	boot(t, func(w *world) { w.tpm.current.notBefore = after(time.Hour) }, func(t *testing.T, w *world) {
		w.reach(status.Up, recoveryLead+pace+quick)
	})
}

func TestRenewalWaitsInTheSupplicantForTheNextAuthentication(t *testing.T) {
	boot(t, nil, func(t *testing.T, w *world) {
		w.reach(status.Up, quick)
		w.do(func() { w.tpm.current = testPair("old", "2") })
		w.wake <- struct{}{}
		w.pass(time.Minute)
		equal(t, "accepted", w.accepted, []string{"1"})
		_ = w.processes[1].Authenticate()
		w.pass(time.Second)
		equal(t, "serial", w.status.Serial, "2")
		equal(t, "leases", w.status.Leases, 1)
	})
}

func (w *world) rotate() {
	w.do(func() { w.tpm.candidate = testPair("new", "2") })
	w.wake <- struct{}{}
}

func TestRotationKeepsTheLinkAndRepeatsItsReceipt(t *testing.T) {
	boot(t, nil, func(t *testing.T, w *world) {
		w.reach(status.Up, quick)
		w.rotate()
		w.pass(time.Hour)
		w.do(func() { w.broker = brokerUp })
		w.pass(time.Hour)
		equal(t, "key", w.tpm.current.keyID, "new")
		equal(t, "accepted", w.accepted, []string{"1", "2"})
		equal(t, "leases", w.status.Leases, 1)
		if n := len(w.checkIns); n > 50 {
			t.Errorf("%d tries at the receipt", n)
		}
	})
}

func TestRefusedNewKeyLeavesTheHostOnTheOld(t *testing.T) {
	for name, atBoot := range map[string]bool{"at boot": true, "while running": false} {
		t.Run(name, func(t *testing.T) {
			boot(t, func(w *world) {
				if w.refuse["2"], w.broker = "unknown CA", brokerUp; atBoot {
					w.tpm.candidate = testPair("new", "2")
				}
			}, func(t *testing.T, w *world) {
				if !atBoot {
					w.reach(status.Up, quick)
					w.rotate()
				}
				w.pass(eapTime + quick)
				w.reach(status.Up, 0)
				w.pass(30 * time.Minute)
				equal(t, "key", w.tpm.current.keyID, "old")
				equal(t, "refusals", w.status.Refusals, 1)
				equal(t, "alerts", w.alerts(), []string{identity.AlertRefused})
				equal(t, "standing alert", w.status.Alert.Code, identity.AlertRefused)

				w.do(func() { clear(w.refuse) })
				w.pass(time.Hour)
				equal(t, "key", w.tpm.current.keyID, "new")
				equal(t, "standing alert", w.status.Alert, nil)
			})
		})
	}
}

func TestNoReceiptForAnExchangeThatBeganWithTheOldKey(t *testing.T) {
	boot(t, func(w *world) { w.broker = brokerUp }, func(t *testing.T, w *world) {
		w.reach(status.Up, quick)
		_ = w.processes[1].Authenticate()
		w.pass(eapTime / 2)
		w.do(func() { w.silent[1] = true })
		w.rotate()
		w.pass(10 * time.Minute)
		equal(t, "key", w.tpm.current.keyID, "old")
		equal(t, "leases", w.status.Leases, 1)
		equal(t, "alert", w.status.Alert, nil)

		// The switch, which ignores our requests, re-authenticates by itself.
		w.do(func() { w.silent[1] = false })
		_ = w.processes[1].Authenticate()
		w.pass(time.Second)
		equal(t, "key", w.tpm.current.keyID, "new")
	})
}

func TestLateVerdictIsNotCreditedToAShelvedKey(t *testing.T) {
	boot(t, func(w *world) { w.broker = brokerUp }, func(t *testing.T, w *world) {
		w.reach(status.Up, quick)
		w.do(func() { w.noVerdict = true })
		w.rotate()
		w.pass(2 * exchangeLimit)
		equal(t, "presented", w.processes[1].serial, "1")
		w.processes[1].say(supplicant.Event{Kind: supplicant.Accepted})
		w.pass(time.Minute)
		equal(t, "key", w.tpm.current.keyID, "old")
	})
}

func TestExpiredCandidateDoesNotHoldUpAGoodKey(t *testing.T) {
	boot(t, func(w *world) {
		w.tpm.candidate = testPair("new", "2")
		w.tpm.candidate.notAfter = after(-time.Minute)
	}, func(t *testing.T, w *world) {
		w.reach(status.Up, quick)
	})
}

func TestReenrolOrderBringsARevokedHostBack(t *testing.T) {
	var approved chan struct{}
	boot(t, func(w *world) {
		approved = make(chan struct{}) // in the bubble
		w.refuse["1"] = "certificate revoked"
		w.broker = func(_ context.Context, e errand) outcome {
			if e.screen != nil {
				e.screen(splash.Screen{Words: "six words"})
				<-approved
				w.do(func() { w.tpm.candidate = testPair("new", "2") })
			}
			return outcome{reenrol: e.screen == nil && e.receipt == ""}
		}
	}, func(t *testing.T, w *world) {
		w.pass(time.Hour)
		equal(t, "words", w.screen.Words, "six words")
		close(approved)
		w.reach(status.Up, time.Second+quick)
		w.pass(time.Second)
		equal(t, "key", w.tpm.current.keyID, "new")
	})
}

func TestEmptyTPMStartsNoSupplicant(t *testing.T) {
	boot(t, func(w *world) { w.tpm, w.broker = keys{}, brokerUp }, func(t *testing.T, w *world) {
		w.pass(time.Hour)
		w.wantScreen("no usable identity", "not enrolled")
		equal(t, "supplicants", w.started, 0)
	})
}

func TestChoiceOfPort(t *testing.T) {
	for name, setup := range map[string]func(*world){
		"first is silent":    func(w *world) { w.silent[1] = true },
		"first has no DHCP":  func(w *world) { w.noDHCP[1] = true },
		"named":              func(w *world) { w.args.Interface = "eth2" },
		"named by MAC":       func(w *world) { w.args.Interface = "02:00:00:00:00:02" },
		"open, first astray": func(w *world) { w.args.NoDot1X = true },
	} {
		t.Run(name, func(t *testing.T) {
			boot(t, func(w *world) { w.links = append(w.links, wired(2)); setup(w) }, func(t *testing.T, w *world) {
				w.reach(status.Up, 2*addressLimit)
				equal(t, "port", w.status.Port, "eth2")
				if len(w.processes) > 1 {
					t.Error("the other port's supplicant still runs")
				}
			})
		})
	}
}

func TestWithoutMACsecTheAddressStillWaitsFor8021X(t *testing.T) {
	boot(t, func(w *world) { w.args.NoMACsec = true; w.refuse["1"] = "no" }, func(t *testing.T, w *world) {
		w.pass(time.Minute)
		equal(t, "leases", w.status.Leases, 0)
		w.do(func() { clear(w.refuse) })
		w.reach(status.Up, longestHold)
		equal(t, "interface", w.status.Interface, "eth1")
		equal(t, "MACsec", w.status.MACsec, false)
	})
}

// After any run of faults the link comes back, and the world has seen no
// invariant broken on the way.
func TestRandomFaults(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		boot(t, func(w *world) { w.links = append(w.links, wired(2)) }, func(t *testing.T, w *world) {
			for range 30 {
				port, on := 1+random.IntN(2), random.IntN(2) == 0
				switch random.IntN(8) {
				case 0:
					w.cable(port, on)
				case 1:
					w.do(func() { w.silent[port] = on })
				case 2:
					w.do(func() { w.refuse[[]string{"1", "2"}[port-1]] = map[bool]string{true: "no"}[on] })
				case 3:
					w.do(func() { w.plaintext = on })
				case 4:
					w.do(func() { w.broker = map[bool]func(context.Context, errand) outcome{true: brokerUp}[on] })
				case 5:
					if s := w.processes[port]; s != nil {
						s.say(supplicant.Event{Kind: supplicant.Exited})
					}
				case 6:
					if s := w.processes[port]; s != nil {
						_ = s.Authenticate()
					}
				case 7:
					if w.tpm.current.keyID == "old" {
						w.rotate()
					}
				}
				w.pass(time.Duration(random.ExpFloat64() * float64(8*time.Second)))
			}
			w.do(func() { clear(w.silent); clear(w.refuse); w.plaintext = false })
			w.cable(1, true)
			w.cable(2, true)
			w.pass(time.Minute)
			w.reach(status.Up, longestHold+quick)
		})
	}
}
