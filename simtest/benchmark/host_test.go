//go:build benchmark

package benchmark

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"fleetidentity/simtest/internal/rig"
)

// tools points tpm2-tools and OpenSSL's provider at a machine.
func (b *bench) tools(machine string) {
	tcti := "swtpm:path=" + rig.Socket(machine)
	b.Env = append(b.Env, "TPM2TOOLS_TCTI="+tcti, "TPM2OPENSSL_TCTI="+tcti) // the last value counts
}

// enrolWithTools makes a persistent child key, has step-ca sign it and writes
// one copy to NV. It does less than fleet-enrol: no attestation, no backup copy.
func (b *bench) enrolWithTools(machine string) {
	b.tools(machine)
	script := func(lines ...string) {
		for _, line := range lines {
			b.run(strings.Fields(line)...)
		}
	}
	script(
		"tpm2_createprimary -Q -C o -G ecc256 -c parent.ctx",
		"tpm2_create -Q -C parent.ctx -G ecc256 -c key.ctx -a fixedtpm|fixedparent|sensitivedataorigin|userwithauth|sign|noda",
		"tpm2_flushcontext -t", // swtpm has no resource manager
		"tpm2_evictcontrol -Q -c key.ctx 0x81000100",
		"openssl req -provider tpm2 -provider default -propquery ?provider=tpm2 -new -key handle:0x81000100 -subj /CN=host -out host.csr",
	)
	b.check(b.tokenThenSign("host.pem"))
	script(
		"openssl x509 -in host.pem -outform der -out host.der",
		"tpm2_nvdefine -Q -s 1024 -a authread|authwrite|ownerread|ownerwrite|no_da 0x01800100",
		"tpm2_nvwrite -i host.der 0x01800100",
	)
}

// TestCeremony times an enrolment from the start of the first command to the end
// of the last, with a human who takes no time. Each run gets a newly made swtpm.
func TestCeremony(t *testing.T) {
	stepCA, builtin := newBench(t).withStepCA(), newBench(t)
	stepCA.started(stepCA.Broker())
	builtin.started(builtin.Broker())
	runs := 0
	onEmptyTPM := func(b *bench, enrol func(machine string)) func() time.Duration {
		return func() time.Duration {
			runs++
			machine := fmt.Sprint("ws-", runs)
			defer b.started(b.Swtpm(machine)).Stop()
			return timed(func() { enrol(machine) })
		}
	}
	ours := func(b *bench) func() time.Duration {
		return onEmptyTPM(b, func(machine string) { b.check(b.Enrol(machine)) })
	}
	took := medians(15, onEmptyTPM(stepCA, stepCA.enrolWithTools), ours(builtin), ours(stepCA))
	for i, what := range []string{"ceremony, built-in CA", "ceremony, step-ca"} {
		report(what, float64(took[0])/float64(took[i+1]), 10, ms(took[i+1]), ms(took[0])+" with tpm2-tools, openssl and step")
	}
}

// TestStatus reads one enrolled swtpm both ways.
func TestStatus(t *testing.T) {
	b := newBench(t)
	b.started(b.Broker())
	b.started(b.Swtpm("ws"))
	b.check(b.Enrol("ws"))
	b.tools("ws")
	status := func(machine string) {
		if out := b.run("fleet-enrol", "status", "--json", "--tpm", rig.Socket(machine)); !strings.Contains(out, `"enrolled"`) {
			t.Fatal(out)
		}
	}
	took := medians(101, func() time.Duration {
		return timed(func() {
			b.run("tpm2_nvread", "-o", "host.der", "0x01800100")
			b.run("openssl", "x509", "-inform", "der", "-in", "host.der", "-noout", "-serial", "-enddate")
		})
	}, func() time.Duration { return timed(func() { status("ws") }) })
	report("status", float64(took[0])/float64(took[1]), 10, ms(took[1]), ms(took[0])+" with tpm2_nvread and openssl")

	commands := b.countCommands("counted", "ws")
	status("counted")
	fmt.Printf("%-36s %6d   target at most 6: %s\n", "status, TPM commands", commands.Load(), verdict(commands.Load() <= 6))
}

// countCommands makes alias another name for a machine's TPM, and counts what passes.
func (b *bench) countCommands(alias, machine string) *atomic.Int64 {
	listener, err := net.Listen("unix", b.File(rig.Socket(alias)))
	b.check(err)
	b.t.Cleanup(func() { listener.Close() })
	var count atomic.Int64
	relay := func(host net.Conn) {
		defer host.Close()
		tpm, err := net.Dial("unix", b.File(rig.Socket(machine)))
		if err != nil {
			return
		}
		defer tpm.Close()
		for command := message(host); command != nil; command = message(host) {
			count.Add(1)
			_, _ = tpm.Write(command) // the host reports a TPM that fails
			_, _ = host.Write(message(tpm))
		}
	}
	go func() {
		for host, err := listener.Accept(); err == nil; host, err = listener.Accept() {
			relay(host)
		}
	}()
	return &count
}

// message returns the next command or response, or nil.
func message(r io.Reader) []byte {
	header := make([]byte, 6)
	if _, err := io.ReadFull(r, header); err != nil {
		return nil
	}
	rest, _ := io.ReadAll(io.LimitReader(r, int64(binary.BigEndian.Uint32(header[2:]))-6))
	return append(header, rest...)
}
