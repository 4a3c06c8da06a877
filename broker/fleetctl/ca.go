package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"fleetidentity/broker/fleetctl/internal/cafolder"
	"fleetidentity/broker/fleetctl/internal/stepconfig"
	"fleetidentity/broker/internal/issuer"
)

func (a *app) caCommand() *cobra.Command {
	var dir string
	// command completes one that changes the CAs, if change is not nil, and lists them.
	command := func(cmd *cobra.Command, change func(cas *cafolder.Folder, args []string) error, required ...string) *cobra.Command {
		dirFlag(cmd, &dir)
		cmd.RunE = a.local(func(_ context.Context, args []string) error {
			if change != nil {
				cas, err := cafolder.Open(dir)
				if err != nil {
					return err
				}
				if err := change(cas, args); err != nil {
					return err
				}
				if err := cas.Publish(); err != nil {
					return err
				}
				a.note("Restart the broker, and build images with the new %s.", filepath.Join(dir, issuer.BundleFile))
			}
			return a.listCAs(dir)
		}, append(required, "dir")...)
		return cmd
	}

	var chain, key, config, caURL string
	var only, force bool
	add := command(&cobra.Command{
		Use:   "add --dir D [--chain FILE --key FILE]",
		Short: "Add a built-in CA, to change over to",
		Long: `Add a built-in CA, to change over to: a new root, or your own P-256 intermediate.

Each host moves to it at its first check-in from an image that trusts it. Servers
stay with the oldest CA until you remove that.`,
	}, func(cas *cafolder.Folder, _ []string) error {
		switch {
		case chain == "" && key == "":
			return cas.AddRoot()
		case chain == "" || key == "":
			return usagef("--chain and --key go together")
		}
		return cas.AddOwn(chain, key)
	})
	add.Flags().StringVar(&chain, "chain", "", "your CA's certificates in this PEM `file`, from the issuing one to the root")
	add.Flags().StringVar(&key, "key", "", "the issuing certificate's key in this PEM `file`")

	step := command(&cobra.Command{
		Use:   "step-ca --dir D --config ca.json --ca-url URL",
		Short: "Have a step-ca sign for the broker",
		Long: `Have a step-ca sign for the broker. It is safe to repeat.

This gives ca.json a provisioner for hosts, one for servers and a CRL, keeps a copy
of the old file, and adds step-ca as the broker's newest CA. Restart both afterwards.`,
		Example: `  fleetctl ca step-ca --dir /var/lib/fleet-broker --only \` + "\n    --config /etc/step-ca/config/ca.json --ca-url https://ca.example.org:9000",
	}, func(cas *cafolder.Folder, _ []string) error {
		return a.addStepCA(cas, config, strings.TrimRight(caURL, "/"), only)
	}, "config", "ca-url")
	step.Flags().StringVar(&config, "config", "", "step-ca's ca.json `file`")
	step.Flags().StringVar(&caURL, "ca-url", "", "where the broker reaches step-ca, https://HOST:PORT")
	step.Flags().BoolVar(&only, "only", false, "remove the other CAs, which no active host may be using")

	remove := command(&cobra.Command{
		Use:   "remove NUMBER --dir D",
		Short: "Stop using and trusting a CA",
		Long:  "Stop using and trusting a CA that every host has left. Its folder is renamed, not deleted.",
		Args:  arguments(1, 1),
	}, func(cas *cafolder.Folder, args []string) error { return a.removeCA(cas, args[0], force) })
	remove.Flags().BoolVar(&force, "force", false, "remove it though active hosts still use it")

	return group("ca", "List, add and remove the fleet's CAs, on the broker's machine",
		command(&cobra.Command{Use: "list --dir D", Short: "List the CAs, oldest first"}, nil), add, step, remove)
}

func (a *app) listCAs(dir string) error {
	type row struct {
		Number   int       `json:"number"`
		ID       string    `json:"id"`
		Kind     string    `json:"kind"`
		Subject  string    `json:"subject"`
		NotAfter time.Time `json:"not_after"`
	}
	cas, err := cafolder.Open(dir)
	if err != nil {
		return err
	}
	var rows []row
	for _, ca := range cas.All {
		kind := "step-ca"
		if _, ok := ca.Issuer.(*issuer.Builtin); ok {
			kind = "built-in"
		}
		rows = append(rows, row{ca.Number, ca.ID, kind, ca.Certificates[0].Subject.String(), ca.NotAfter})
	}
	return a.list(itemsOf(rows), "", "NUMBER,ID,KIND,EXPIRES,SUBJECT", func(r *row) []string {
		return []string{strconv.Itoa(r.Number), r.ID, r.Kind, r.NotAfter.Format(time.DateOnly), r.Subject}
	})
}

func (a *app) addStepCA(cas *cafolder.Folder, configFile, caURL string, only bool) error {
	config, err := stepconfig.Read(configFile)
	if err != nil {
		return err
	}
	certificates, err := config.Certificates()
	if err != nil {
		return err
	}
	chain, err := cafolder.ParseChain(certificates)
	if err != nil {
		return err
	}
	key, err := cas.ProvisionerKey(chain[0])
	if err != nil {
		return err
	}
	others, err := config.Provision(caURL, key)
	if err != nil {
		return err
	}
	leaving := slices.DeleteFunc(slices.Clone(cas.All), func(ca *issuer.CA) bool { return !only || ca == cas.Find(chain[0]) })
	if err := cas.CheckUnused(leaving); err != nil {
		return fmt.Errorf("%w; leave out --only, and hosts will move over", err)
	}

	// step-ca's side goes first: if the rest fails, the broker works as before.
	kept, err := config.Save()
	if err != nil {
		return err
	}
	if kept != "" {
		a.note("Changed %s, and kept the old one as %s. Restart step-ca.", configFile, kept)
	}
	if len(others) > 0 {
		a.note("Warning: RADIUS accepts any client certificate from this CA, and these provisioners can make one without the broker: %s.", strings.Join(others, ", "))
	}
	if err := cas.PutStepCA(chain, key, caURL); err != nil {
		return err
	}
	return cas.Remove(leaving)
}

func (a *app) removeCA(cas *cafolder.Folder, which string, force bool) error {
	at := slices.IndexFunc(cas.All, func(ca *issuer.CA) bool { return strconv.Itoa(ca.Number) == which || ca.ID == which })
	switch {
	case at < 0:
		return fmt.Errorf("there is no CA %q; see 'fleetctl ca list'", which)
	case len(cas.All) == 1:
		return errors.New("this is the only CA; add another first")
	}
	leaving := cas.All[at : at+1]
	if !force {
		if err := cas.CheckUnused(leaving); err != nil {
			return fmt.Errorf("%w; see 'fleetctl hosts --ca %s', or use --force", err, leaving[0].ID)
		}
	}
	if err := a.confirm("Remove CA %d? An image that trusts only this CA can no longer boot.", leaving[0].Number); err != nil {
		return err
	}
	return cas.Remove(leaving)
}
