// Package renewcmd is the command fleet-renew. Call [Main].
package renewcmd

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"fleetidentity/host/internal/client"
	"fleetidentity/host/internal/hostcmd"
	"fleetidentity/host/internal/identity"
	"fleetidentity/host/internal/screen"
	"fleetidentity/internal/atomicfile"
	"fleetidentity/internal/protocol"
)

const usage = `Usage: fleet-renew [FLAGS]

Checks in with the broker, and repairs, renews or rotates as due. If an admin has
ordered a re-enrolment, it prints six words and waits for their approval. It never
enrols by itself, and can be stopped at any point.

Flags:
  --force            renew now, even if it is not due
  --service DIR      run as the systemd service: send the words to the console and
                     to DIR/notice.json, and remember an alert in DIR
`

const (
	alertFile = "alert.json"
	// critical is the priority at which the journal's copy of a line reaches the console under "quiet".
	critical = "<2>"
)

type command struct {
	*hostcmd.Command
	force bool
	dir   string
}

// Main runs the command and returns its exit code.
func Main(args []string) int { return Run(hostcmd.Machine(), args) }

// Run is Main on any system.
func Run(system hostcmd.System, args []string) int {
	c := &command{Command: hostcmd.New(system, "fleet-renew", usage)}
	c.BoolVar(&c.force, "force", false, "")
	c.StringVar(&c.dir, "service", "", "")
	return c.Run(args, c.renew)
}

func (c *command) renew(ctx context.Context, word string) error {
	if word != "" {
		return fmt.Errorf("%w: unexpected argument %q; see fleet-renew --help", hostcmd.ErrUsage, word)
	}
	c.TPM.Wait = hostcmd.LateTPM
	host, err := c.Host(client.Config{})
	if err != nil {
		return err
	}
	prefix, noticeFile := "", filepath.Base(identity.NoticePath)
	if c.dir != "" {
		prefix = critical
	}
	desk := screen.Running(ctx, c.Out, prefix, c.Kernel.Interface)
	show := func(n identity.Notice) {
		c.keep(noticeFile, &n)
		desk.Show(n)
	}
	defer c.keep[identity.Notice](noticeFile, nil)

	result, err := c.Sync(ctx, host, identity.Goal{Force: c.force, Earlier: c.earlierAlert(), Screen: show, Describe: desk.Describe})
	if err != nil {
		return err
	}
	c.keep(alertFile, result.Alert)
	return c.Report(result)
}

// earlierAlert keeps an alert from being cleared and raised again at every run.
// Losing it costs no more than that.
func (c *command) earlierAlert() (alert *protocol.Alert) {
	if c.dir != "" {
		data, _ := os.ReadFile(filepath.Join(c.dir, alertFile))
		_ = json.Unmarshal(data, &alert)
	}
	return alert
}

// keep writes one of the service's files, or removes it for nil. Renewal goes on if it cannot.
func (c *command) keep[T any](name string, v *T) {
	if c.dir == "" {
		return
	}
	path := filepath.Join(c.dir, name)
	data, err := json.Marshal(v)
	if v == nil {
		err = os.RemoveAll(path)
	} else if err == nil {
		err = atomicfile.Write(path, data, 0o644)
	}
	if err != nil {
		fmt.Fprintf(c.Err, "%s: %v\n", c.Name(), err)
	}
}
