package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"fleetidentity/manager/internal/store"
)

func (at *place) rolloutCommand() *cobra.Command {
	byID := func(use, short string, do func(*cobra.Command, *store.Store, int64) error) *cobra.Command {
		return &cobra.Command{Use: use + " ID", Short: short, Args: cobra.ExactArgs(1), RunE: at.with(func(cmd *cobra.Command, st *store.Store, args []string) error {
			id, err := strconv.ParseInt(args[0], 10, 64)
			if err != nil {
				return fmt.Errorf("%q is not the number of a rollout", args[0])
			}
			return do(cmd, st, id)
		})}
	}
	steer := func(use, short, state string) *cobra.Command {
		return byID(use, short, func(cmd *cobra.Command, st *store.Store, id int64) error {
			return st.SteerRollout(cmd.Context(), actor(), id, state)
		})
	}
	return group("rollout", "Move hosts to an image, in waves",
		at.startCommand(),
		withJSON(&cobra.Command{Use: "list", Short: "List the rollouts", Args: cobra.NoArgs, RunE: at.with(listRollouts)}),
		withJSON(byID("hosts", "List a rollout's hosts and their progress", listMembers)),
		byID("wait", "Wait until a rollout is done, halted or cancelled", await),
		steer("halt", "Stop asking hosts to reboot", store.RolloutHalted),
		steer("resume", "Go on with a halted rollout, excusing its failures so far", store.RolloutRunning),
		steer("cancel", "End a rollout for good; hosts that have its image keep it", store.RolloutCancelled),
	)
}

func (at *place) startCommand() *cobra.Command {
	var spec store.RolloutSpec
	var labels []string
	var everyHost, wait bool
	cmd := &cobra.Command{
		Use: "start IMAGE --label KEY=VALUE | --all", Short: "Start a rollout", Args: cobra.ExactArgs(1),
		RunE: at.with(func(cmd *cobra.Command, st *store.Store, args []string) (err error) {
			if spec.Selector, err = store.ParseLabels(strings.Join(labels, ",")); err != nil {
				return err
			}
			if len(spec.Selector) == 0 && !everyHost {
				return errors.New("--label is empty: to roll out to every host, say --all")
			}
			spec.Image = args[0]
			r, err := st.CreateRollout(cmd.Context(), actor(), spec)
			if err != nil {
				return err
			}
			more := ""
			if r.Selecting != "" {
				more = " so far; the manager takes in the rest"
			}
			fmt.Fprintf(cmd.OutOrStdout(), "rollout %d started, hosts: %d%s\n", r.ID, r.Total, more)
			if wait {
				return await(cmd, st, r.ID)
			}
			return nil
		}),
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringArrayVar(&labels, "label", nil, "select the hosts that have this `KEY=VALUE`; repeatable")
	f.BoolVar(&everyHost, "all", false, "select every host")
	f.StringVar((*string)(&spec.Window), "window", "", "the `hours` for reboots, such as \"22:00-05:00 Europe/Berlin\" (default: any time)")
	f.IntVar(&spec.FirstWave, "first-wave", store.DefaultFirstWave, "hosts in a wave until one has come back healthy")
	f.IntVar(&spec.WaveSize, "wave-size", store.DefaultWaveSize, "hosts in each later wave")
	f.IntVar(&spec.MaxFailures, "max-failures", 0, "hosts that may fail without halting the rollout")
	f.DurationVar(&spec.Timeout, "timeout", store.DefaultTimeout, "how long a host has to come back healthy")
	f.DurationVar(&spec.Settle, "settle", store.DefaultSettle, "how long it must stay so")
	f.BoolVar(&wait, "wait", false, "wait until the rollout is done, halted or cancelled")
	cmd.MarkFlagsOneRequired("label", "all")
	cmd.MarkFlagsMutuallyExclusive("label", "all")
	return cmd
}

func progress(r *store.Rollout) string {
	var parts []string
	for _, state := range []string{store.MemberHealthy, store.MemberFailed, store.MemberAsked, store.MemberMapped, store.MemberWaiting, store.MemberDeferred, store.MemberSkipped} {
		if n := r.Counts[state]; n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", state))
		}
	}
	return strings.Join(parts, ", ")
}

func await(cmd *cobra.Command, st *store.Store, id int64) error {
	for said := ""; ; time.Sleep(250 * time.Millisecond) {
		r, err := st.Rollout(cmd.Context(), id)
		if err != nil {
			return err
		}
		if now := strings.TrimSuffix(fmt.Sprintf("%s, wave %d: %s; %s", r.State, r.Wave, progress(r), r.Reason), "; "); now != said {
			fmt.Fprintln(cmd.OutOrStdout(), now)
			said = now
		}
		if r.State == store.RolloutDone {
			return nil
		} else if r.State != store.RolloutRunning {
			return errUnfinished
		}
	}
}

func listRollouts(cmd *cobra.Command, st *store.Store, _ []string) error {
	rollouts := func(before int64) ([]*store.Rollout, int64, error) {
		return st.Rollouts(cmd.Context(), before, pageLimit)
	}
	return printList(cmd, rollouts, "ID IMAGE SELECTOR STATE WAVE HOSTS NOTE", func(r *store.Rollout) []any {
		return []any{r.ID, r.Image, r.Selector, r.State, r.Wave, progress(r), r.Reason}
	})
}

func listMembers(cmd *cobra.Command, st *store.Store, id int64) error {
	if _, err := st.Rollout(cmd.Context(), id); err != nil {
		return err
	}
	members := func(after string) ([]*store.Member, string, error) {
		return st.Members(cmd.Context(), id, "", after, pageLimit)
	}
	return printList(cmd, members, "NAME HOST_ID WAVE STATE NOTE", func(m *store.Member) []any { return []any{m.HostName, m.HostID, m.Wave, m.State, m.Note} })
}
