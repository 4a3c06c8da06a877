package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"fleetidentity/broker/fleetctl/internal/display"
	"fleetidentity/broker/fleetctl/internal/sitesync"
	"fleetidentity/broker/internal/owner"
	"fleetidentity/internal/atomicfile"
)

const serverFile = "server.pem"

func (a *app) syncCommand() *cobra.Command {
	var names []string
	cert := &cobra.Command{
		Use:     "cert --out DIR --server-name NAME",
		Short:   "Keep a server's certificate fresh",
		Long:    "Keep DIR/" + serverFile + ", a server's key and chain, fresh. It is renewed from half-life.",
		Example: "  fleetctl sync cert --out /etc/nginx/fleet --server-name enrol.example.org --reload 'nginx -s reload'",
	}
	cert.Flags().StringSliceVar(&names, "server-name", nil, "a `name` of the server; may be repeated")
	a.fileJob(cert, serverFile, func(ctx context.Context, dir string) (bool, error) {
		_, renewed, err := a.broker.RefreshCertificate(ctx, filepath.Join(dir, serverFile), names)
		return renewed, err
	}, "server-name")

	crl := &cobra.Command{
		Use:   "crl --out DIR",
		Short: "Keep the CAs and their CRLs fresh",
		Long: "Keep the CAs and their CRLs fresh: in DIR/" + sitesync.CRLFile + ", and in DIR under OpenSSL's hashed names.\n" +
			"A CRL that is missing, stale, badly signed or older than the one in place changes nothing.",
	}
	a.fileJob(crl, sitesync.CRLFile, func(ctx context.Context, dir string) (bool, error) {
		cas, err := a.broker.CA(ctx)
		if err != nil {
			return false, err
		}
		crls, err := a.broker.CRL(ctx)
		if err != nil {
			return false, err
		}
		return sitesync.WriteCRL(dir, cas, crls, time.Now())
	})
	return group("sync", "Keep nginx, RADIUS and the storage target in step, from a timer", cert, crl, a.nvmetCommand())
}

// fileJob completes a command that has refresh keep one file in a folder fresh.
func (a *app) fileJob(cmd *cobra.Command, name string, refresh func(ctx context.Context, dir string) (changed bool, err error), required ...string) {
	var dir, reload string
	cmd.Flags().StringVar(&dir, "out", "", "the `folder` to write; "+name+" gets its owner")
	cmd.Flags().StringVar(&reload, "reload", "", "a shell `command` to run after a change, and at each run until it succeeds")
	cmd.RunE = a.online(func(ctx context.Context, _ []string) error {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		changed, err := refresh(ctx, dir)
		if err != nil {
			return err
		}
		folder, err := os.Stat(dir)
		if err == nil && changed {
			err = owner.Match(dir, name, folder)
		}
		if err == nil && reload != "" {
			err = a.reload(ctx, dir, name, reload)
		}
		if err != nil {
			return err
		}
		verdict := "is up to date"
		if changed {
			verdict = "was renewed"
		}
		path := filepath.Join(dir, name)
		return a.result(map[string]any{"file": path, "changed": changed}, "%s %s.", path, verdict)
	}, append(required, "out")...)
}

// reload runs command unless it has succeeded for the file as it now is. Going
// by "changed in this run" would let one failed reload leave a server to expire.
func (a *app) reload(ctx context.Context, dir, name, command string) error {
	content, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		return err
	}
	mark, sum := filepath.Join(dir, "."+name+"-reloaded"), fmt.Appendf(nil, "%x\n", sha256.Sum256(content))
	if done, _ := os.ReadFile(mark); bytes.Equal(done, sum) {
		return nil
	}
	shell := exec.CommandContext(ctx, "/bin/sh", "-c", command)
	shell.Stdout, shell.Stderr = a.errs, a.errs
	if err := shell.Run(); err != nil {
		return fmt.Errorf("%s is in place, but the reload failed and will be run again next time: %w", name, err)
	}
	return atomicfile.Write(mark, sum, 0o600)
}

func (a *app) nvmetCommand() *cobra.Command {
	var target sitesync.Target
	var subsystems []string
	cmd := &cobra.Command{
		Use:   "nvmet --subsystem NQN --nqn-prefix PREFIX",
		Short: "Keep an NVMe target's allowed hosts in step",
		Long: `Allow the fleet's hosts on an NVMe target, and remove the revoked and retired.

Other NQNs are left alone, and so is a host that the broker has no record of.`,
	}
	cmd.Flags().StringArrayVar(&subsystems, "subsystem", nil, "the subsystem's `NQN`; may be repeated")
	cmd.Flags().StringVar(&target.Prefix, "nqn-prefix", "", "the `prefix` of host NQNs, as in the image")
	cmd.Flags().StringVar(&target.Root, "configfs", "/sys/kernel/config/nvmet", "the target's `folder` in configfs")
	cmd.RunE = a.online(func(ctx context.Context, _ []string) error {
		// Before and after, because a hold may begin or end while the list is made.
		if err := a.broker.CheckHold(ctx); err != nil {
			return err
		}
		hosts, err := a.broker.HostRefs(ctx)
		if err == nil {
			err = a.broker.CheckHold(ctx)
		}
		if err != nil {
			return err
		}
		var failed error
		for _, subsystem := range subsystems {
			change, err := target.Allow(subsystem, hosts)
			if err == nil {
				err = a.result(change, "%s: %d added, %d removed.", subsystem, change.Added, change.Removed)
			}
			if failed = errors.Join(failed, err); change.Unknown > 0 {
				a.note("Warning: %s still allows %s that the broker has no record of.", subsystem, display.Plural(change.Unknown, "host"))
			}
		}
		return failed
	}, "subsystem", "nqn-prefix")
	return cmd
}
