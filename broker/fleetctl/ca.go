package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"fleetidentity/broker/fleetctl/internal/stepconfig"
	"fleetidentity/broker/internal/issuer"
	"fleetidentity/broker/internal/owner"
	"fleetidentity/internal/atomicfile"
)

func (a *app) caCommand() *cobra.Command {
	s := new(authorities)
	// command completes one that changes the CAs, if change is not nil, and lists them.
	command := func(cmd *cobra.Command, change func(ctx context.Context, args []string) error, required ...string) *cobra.Command {
		dirFlag(cmd, &s.dir)
		cmd.RunE = a.local(func(ctx context.Context, args []string) (err error) {
			if s.all, err = issuer.Load(s.dir); err != nil {
				return fmt.Errorf("%s is not a broker's folder that you can read: %w", s.dir, err)
			}
			if change != nil {
				if err := change(ctx, args); err != nil {
					return err
				}
				if err := cmp.Or(issuer.WriteBundle(s.dir), owner.MatchFolder(s.dir)); err != nil {
					return err
				}
				a.note("Restart the broker, and build images with the new %s.", filepath.Join(s.dir, issuer.BundleFile))
			}
			return a.listCAs(s)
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
	}, func(context.Context, []string) error { return s.addBuiltin(chain, key) })
	add.Flags().StringVar(&chain, "chain", "", "your CA's certificates in this PEM `file`, from the issuing one to the root")
	add.Flags().StringVar(&key, "key", "", "the issuing certificate's key in this PEM `file`")

	step := command(&cobra.Command{
		Use:   "step-ca --dir D --config ca.json --ca-url URL",
		Short: "Have a step-ca sign for the broker",
		Long: `Have a step-ca sign for the broker. It is safe to repeat.

This gives ca.json a provisioner for hosts, one for servers and a CRL, keeps a copy
of the old file, and adds step-ca as the broker's newest CA. Restart both afterwards.`,
		Example: `  fleetctl ca step-ca --dir /var/lib/fleet-broker --only \` + "\n    --config /etc/step-ca/config/ca.json --ca-url https://ca.example.org:9000",
	}, func(context.Context, []string) error {
		return a.addStepCA(s, config, strings.TrimRight(caURL, "/"), only)
	}, "config", "ca-url")
	step.Flags().StringVar(&config, "config", "", "step-ca's ca.json `file`")
	step.Flags().StringVar(&caURL, "ca-url", "", "where the broker reaches step-ca, https://HOST:PORT")
	step.Flags().BoolVar(&only, "only", false, "remove the other CAs, which no active host may be using")

	remove := command(&cobra.Command{
		Use:   "remove NUMBER --dir D",
		Short: "Stop using and trusting a CA",
		Long:  "Stop using and trusting a CA that every host has left. Its folder is renamed, not deleted.",
		Args:  arguments(1, 1),
	}, func(_ context.Context, args []string) error { return a.removeCA(s, args[0], force) })
	remove.Flags().BoolVar(&force, "force", false, "remove it though active hosts still use it")

	return group("ca", "List, add and remove the fleet's CAs, on the broker's machine",
		command(&cobra.Command{Use: "list --dir D", Short: "List the CAs, oldest first"}, nil), add, step, remove)
}

func (a *app) listCAs(s *authorities) (err error) {
	type row struct {
		Number   int       `json:"number"`
		ID       string    `json:"id"`
		Kind     string    `json:"kind"`
		Subject  string    `json:"subject"`
		NotAfter time.Time `json:"not_after"`
	}
	if s.all, err = issuer.Load(s.dir); err != nil {
		return err
	}
	var rows []row
	for _, ca := range s.all {
		kind := "step-ca"
		if _, ok := ca.Issuer.(*issuer.Builtin); ok {
			kind = "built-in"
		}
		rows = append(rows, row{ca.Number, ca.ID, kind, ca.Certificates[0].Subject.String(), ca.NotAfter})
	}
	return list(a, rows, "", "NUMBER,ID,KIND,EXPIRES,SUBJECT", func(r *row) []string {
		return []string{strconv.Itoa(r.Number), r.ID, r.Kind, r.NotAfter.Format(time.DateOnly), r.Subject}
	})
}

func (a *app) addStepCA(s *authorities, configFile, caURL string, only bool) error {
	config, err := stepconfig.Read(configFile)
	if err != nil {
		return err
	}
	chain, err := config.Chain()
	if err != nil {
		return err
	}
	known, key := s.find(chain[0]), issuer.NewKey()
	if known != nil {
		if _, builtin := known.Issuer.(*issuer.Builtin); builtin {
			return fmt.Errorf("step-ca's certificate is already that of built-in CA %d", known.Number)
		}
		if key, err = issuer.ReadKey(filepath.Join(s.folder(known.Number), issuer.KeyFile)); err != nil {
			return err
		}
	}
	others, err := config.Provision(caURL, key)
	if err != nil {
		return err
	}
	leaving := slices.DeleteFunc(slices.Clone(s.all), func(ca *issuer.CA) bool { return !only || ca == known })
	if err := s.checkUnused(leaving); err != nil {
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
	settings, err := json.Marshal(issuer.StepCAConfig{URL: caURL})
	if err != nil {
		return err
	}
	files := map[string][]byte{issuer.ChainFile: chainPEM(chain), issuer.KeyFile: issuer.KeyPEM(key), issuer.StepCAFile: settings}
	if known == nil {
		err = issuer.WriteFolder(s.folder(s.next()), files)
	} else {
		for name, data := range files {
			err = errors.Join(err, atomicfile.Write(filepath.Join(s.folder(known.Number), name), data, 0o600))
		}
	}
	if err != nil {
		return err
	}
	return s.remove(leaving)
}

func (a *app) removeCA(s *authorities, which string, force bool) error {
	at := slices.IndexFunc(s.all, func(ca *issuer.CA) bool { return strconv.Itoa(ca.Number) == which || ca.ID == which })
	switch {
	case at < 0:
		return fmt.Errorf("there is no CA %q; see 'fleetctl ca list'", which)
	case len(s.all) == 1:
		return errors.New("this is the only CA; add another first")
	}
	leaving := s.all[at : at+1]
	if !force {
		if err := s.checkUnused(leaving); err != nil {
			return fmt.Errorf("%w; see 'fleetctl hosts --ca %s', or use --force", err, leaving[0].ID)
		}
	}
	if err := a.confirm("Remove CA %d? An image that trusts only this CA can no longer boot.", leaving[0].Number); err != nil {
		return err
	}
	return s.remove(leaving)
}
