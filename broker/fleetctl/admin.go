package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"fleetidentity/broker/fleetctl/internal/display"
	"fleetidentity/broker/internal/issuer"
	"fleetidentity/broker/internal/statedir"
	"fleetidentity/internal/adminclient"
	"fleetidentity/internal/protocol"
)

func (a *app) adminCommand() *cobra.Command {
	add := &cobra.Command{
		Use:   "add NAME --out DIR",
		Short: "Make a credential for a person or a service",
		Long: `Make a credential for a person or a service, in a new folder for --creds.

An admin may do everything. A manager acts for the people signed in to it, and
cannot add or remove admins. A service reads health, hosts and CRLs. Each may ask
for server certificates only in its own --server-name.`,
		Example: "  fleetctl admin add desk-admin --out desk-admin\n  fleetctl admin add radius --out radius --role service --server-name radius.example.org",
	}
	a.credentialCommand(add, a.addAdmin)

	var dir string
	recovery := &cobra.Command{
		Use:   "recover NAME --dir D --out DIR",
		Short: "Make a credential on the broker's machine, without one",
		Long:  "Make a credential with the admin CA's key, on the broker's machine, whether or not the broker runs.\nThe audit log shows it from its first use.",
	}
	dirFlag(recovery, &dir)
	a.credentialCommand(recovery, func(_ context.Context, admin protocol.Admin, out string) error {
		return statedir.WriteCredential(dir, out, admin)
	}, "dir")

	return group("admin", "List, add and remove the broker's admins", add, recovery, &cobra.Command{
		Use: "list", Short: "List the credentials",
		RunE: a.online(func(ctx context.Context, _ []string) error {
			admins, err := a.broker.Admins(ctx)
			if err != nil {
				return err
			}
			return a.list(itemsOf(admins), "No credential is recorded.", "NAME,ROLE,STATE,SERVER NAMES,KEY", func(admin *protocol.Admin) []string {
				state := "active"
				if admin.Removed {
					state = "removed"
				}
				return []string{admin.Name, admin.Role, state, strings.Join(admin.ServerNames, " "), admin.Key}
			})
		}),
	}, &cobra.Command{
		Use: "remove NAME", Short: "End every credential with a name, except your own", Args: arguments(1, 1),
		RunE: a.online(func(ctx context.Context, args []string) error {
			if err := a.confirm("Remove %s?", args[0]); err != nil {
				return err
			}
			n, err := a.broker.RemoveAdmin(ctx, args[0])
			if err != nil {
				return err
			}
			return a.result(protocol.Count{Count: n}, "Removed %s of %s.", display.Plural(n, "credential"), args[0])
		}),
	})
}

// credentialCommand completes a command that has write make a credential's folder.
func (a *app) credentialCommand(cmd *cobra.Command, write func(ctx context.Context, admin protocol.Admin, out string) error, required ...string) {
	var out string
	admin := protocol.Admin{Role: protocol.RoleAdmin}
	cmd.Args = arguments(1, 1)
	cmd.Flags().StringVar(&out, "out", "", "the new `folder`")
	cmd.Flags().StringSliceVar(&admin.ServerNames, "server-name", nil, "a `name` that it may get server certificates for; may be repeated")
	choiceFlag(cmd, &admin.Role, "role", "what it may do", protocol.RoleAdmin, protocol.RoleManager, protocol.RoleService)
	cmd.RunE = a.local(func(ctx context.Context, args []string) error {
		// Checked first, or the broker would record a credential that nobody holds.
		if err := os.MkdirAll(out, 0o700); err != nil {
			return err
		}
		if entries, err := os.ReadDir(out); err != nil || len(entries) > 0 {
			return cmp.Or(err, fmt.Errorf("%s is not empty; name a new folder", out))
		}
		admin.Name = args[0]
		if err := write(ctx, admin, out); err != nil {
			_ = os.Remove(out) // only if it is still empty
			return err
		}
		return a.result(admin, "Wrote the %s credential of %s to %s.", admin.Role, admin.Name, out)
	}, append(required, "out")...)
}

func (a *app) addAdmin(ctx context.Context, admin protocol.Admin, out string) error {
	if err := a.connect(); err != nil {
		return err
	}
	ca, unread := os.ReadFile(filepath.Join(a.creds, protocol.CredsCA))
	key, csr, err := adminclient.NewKey()
	if err := errors.Join(err, unread); err != nil {
		return err
	}
	cert, err := a.broker.AddAdmin(ctx, protocol.CertificateRequest{CSR: csr, Name: admin.Name, Role: admin.Role, ServerNames: admin.ServerNames})
	if err != nil {
		return err
	}
	err = issuer.WriteFolder(out, map[string][]byte{protocol.CredsCA: ca, protocol.CredsCert: []byte(cert.PEM), protocol.CredsKey: key})
	if err != nil {
		// Nobody holds the credential, and while it stands its name cannot be given again.
		if _, stands := a.broker.RemoveAdmin(ctx, admin.Name); stands != nil {
			return fmt.Errorf("%w; run 'fleetctl admin remove' for this name before you try again", err)
		}
	}
	return err
}
