package enrolcmd

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"fleetidentity/host/internal/machine"
)

func (c *command) context(ctx context.Context) error {
	link, err := machine.Port(c.port)
	if err != nil && c.port != "" {
		return err
	}
	var wait time.Duration
	if link.Carrier && c.wait > 0 {
		if wait = c.wait; !c.json {
			fmt.Fprintf(c.Err, "listening on %s for the switch, for up to %v (this needs root)\n", link.Name, wait)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	watcher := machine.Watch(ctx, slog.New(slog.DiscardHandler))
	ek, ekErr := c.TPM.EK()
	found := watcher.Await(ctx, link)
	if ekErr == nil {
		found.EKHash = ek.Hash
	} else {
		fmt.Fprintf(c.Err, "%s: no EK hash: %v\n", c.Name(), ekErr)
	}
	if c.json {
		return c.printJSON(found)
	}
	c.printFields([][2]string{
		{"MAC", found.MAC}, {"vendor", found.Vendor}, {"model", found.Model}, {"serial", found.Serial}, {"UUID", found.UUID},
		{"EK hash", found.EKHash}, {"switch", cmp.Or(found.Switch, "no LLDP heard")}, {"port", found.Port},
	})
	return nil
}

func (c *command) ekHash(context.Context) error {
	ek, err := c.TPM.EK()
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(c.Out, ek.Hash)
	return err
}
