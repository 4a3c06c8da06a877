// Package enrolcmd is the command fleet-enrol. Call [Main].
package enrolcmd

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"fleetidentity/host/internal/client"
	"fleetidentity/host/internal/hostcmd"
	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/screen"
)

const usage = `Usage: fleet-enrol [COMMAND] [FLAGS]

With no command, gives this machine its identity: makes a key in the TPM, prints
six words, waits for an admin to approve them, and stores the certificate. It can
be stopped and run again at any point. On an enrolled host it changes nothing.

Commands:
  status   what the TPM holds; needs no network and no CA
  context  what this machine would tell the admin; works without a TPM
  doctor   whether this machine can enrol and, if not, what to do
  ek-hash  the hash by which this machine is invited

Flags:
  --json             status, context, doctor: print JSON
  --interface IF     the network port, by name or MAC (default: rd.dot1x.interface=)
  --wait DURATION    context: how long to wait for the switch's LLDP (default: 35s)
  --initramfs        be the boot gate: bring up the network, set the clock, use
                     the splash screen, and reboot once enrolled
`

type command struct {
	*hostcmd.Command
	json, initramfs bool
	port            string
	wait            time.Duration
}

// Main runs the command and returns its exit code.
func Main(args []string) int { return Run(hostcmd.Machine(), args) }

// Run is Main on any system.
func Run(system hostcmd.System, args []string) int {
	c := &command{Command: hostcmd.New(system, "fleet-enrol", usage)}
	c.BoolVar(&c.json, "json", false, "")
	c.BoolVar(&c.initramfs, "initramfs", false, "")
	c.StringVar(&c.port, "interface", "", "")
	c.DurationVar(&c.wait, "wait", 35*time.Second, "") // a switch announces itself every 30 s
	c.OnError = c.showFailure
	return c.Run(args, func(ctx context.Context, word string) error {
		if c.port == "" {
			c.port = c.Kernel.Interface
		}
		run := map[string]func(context.Context) error{
			"": c.enrol, "status": c.status, "context": c.context, "doctor": c.doctor, "ek-hash": c.ekHash,
		}[word]
		if run == nil {
			return fmt.Errorf("%w: unknown command %q; see fleet-enrol --help", hostcmd.ErrUsage, word)
		}
		return run(ctx)
	})
}

func (c *command) enrol(ctx context.Context) error {
	if c.initramfs {
		return c.gate(ctx)
	}
	c.TPM.Wait = hostcmd.LateTPM
	host, err := c.Host(client.Config{})
	if err != nil {
		return err
	}
	// Refuse before the TPM is touched, unless the host is enrolled and needs no broker.
	if err := host.Broker.Check(); err != nil {
		if id, _ := identity.Read(host.TPM, host.Bundle); id.Current == nil {
			return err
		}
	}
	desk := screen.Running(ctx, c.Out, "", c.port)
	result, err := c.Sync(ctx, host, identity.Goal{Enrol: true, IfNeeded: true, Screen: desk.Show, Describe: desk.Describe})
	if err != nil {
		return err
	}
	return c.Report(result)
}

func (c *command) printJSON(v any) error {
	out := json.NewEncoder(c.Out)
	out.SetIndent("", "  ")
	return out.Encode(v)
}

// printFields prints the pairs of label and value whose value is not empty.
func (c *command) printFields(fields [][2]string) {
	for _, field := range fields {
		if field[1] != "" {
			fmt.Fprintf(c.Out, "%-12s%s\n", field[0], field[1])
		}
	}
}
