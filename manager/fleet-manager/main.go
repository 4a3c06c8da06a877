// Fleet-manager keeps the fleet's inventory, holds a stream to each host's agent,
// runs rollouts and serves the console.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"fleetidentity/internal/buildinfo"
	"fleetidentity/manager/internal/service"
	"fleetidentity/manager/internal/store"
)

const about = `Keep the fleet's inventory, talk to its agents, run rollouts and serve the console.

Every command but serve works on the database alone, whether or not a manager runs.
Each flag of serve can also come from the environment: --console-url is
FLEET_MANAGER_CONSOLE_URL. FLEET_MANAGER_DIR and FLEET_MANAGER_DATABASE count for all.

Exit status: 0 success, 1 failure, 2 wrong usage, 3 an awaited rollout did not finish.`

var errUnfinished = errors.New("the rollout did not finish")

// place says where the manager's state is.
type place struct{ dir, database string }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := 2
	err := commands(func() { status = 1 }).ExecuteContext(ctx)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "fleet-manager:", err)
		if errors.Is(err, errUnfinished) {
			status = 3
		}
		os.Exit(status)
	}
}

// commands returns the command line. It calls understood once the usage is known to be right.
func commands(understood func()) *cobra.Command {
	var at place
	root := &cobra.Command{
		Use: "fleet-manager", Short: "See and steer the fleet", Long: about, Version: buildinfo.Version,
		SilenceUsage: true, SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			flags := cmd.InheritedFlags()
			if cmd.Name() == "serve" {
				flags = cmd.Flags()
			}
			err := cmp.Or(fromEnvironment(flags), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
			if err == nil {
				understood()
			}
			return err
		},
	}
	root.SetVersionTemplate("fleet-manager {{.Version}}\n")
	root.PersistentFlags().StringVar(&at.dir, "dir", "/var/lib/fleet-manager", "the manager's `folder`")
	root.PersistentFlags().StringVar(&at.database, "database", "", "a postgres:// `URL` (default: SQLite, in the folder)")
	root.AddCommand(serveCommand(&at), at.rolloutCommand(), at.adminCommand())
	root.AddCommand(at.hostCommands()...)
	return root
}

// group can run, because only then does cobra refuse an unknown subcommand.
func group(use, short string, members ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(members...)
	return cmd
}

func fromEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(f *pflag.Flag) {
		name := "FLEET_MANAGER_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		if value := os.Getenv(name); value != "" && !f.Changed {
			if bad := flags.Set(f.Name, value); bad != nil {
				err = fmt.Errorf("%s: %w", name, bad)
			}
		}
	})
	return err
}

// open never makes a database: with a mistyped --dir the fleet would look empty.
func (at *place) open(ctx context.Context) (*store.Store, error) {
	if at.database != "" {
		return store.Open(ctx, at.database)
	}
	path := filepath.Join(at.dir, service.DatabaseFile)
	if _, err := os.Stat(path); err != nil {
		return nil, at.explain(err)
	}
	return store.Open(ctx, path)
}

func (at *place) explain(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: give the --dir, and any --database, that fleet-manager serve runs with", err)
	}
	return err
}

// with returns a command's function, which runs do on the open store.
func (at *place) with(do func(cmd *cobra.Command, st *store.Store, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		st, err := at.open(cmd.Context())
		if err != nil {
			return err
		}
		defer st.Close()
		return do(cmd, st, args)
	}
}
