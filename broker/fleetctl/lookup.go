package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"fleetidentity/internal/adminclient"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/suggest"
)

// findHosts looks every name up before anything is done, so that a typo in the
// third does not leave the first two revoked.
func (a *app) findHosts(ctx context.Context, names []string) ([]protocol.Host, error) {
	hosts := make([]protocol.Host, len(names))
	for i, name := range names {
		var err error
		if hosts[i], err = a.findHost(ctx, name); err != nil {
			return nil, err
		}
	}
	return hosts, nil
}

// findHost also finds a host that waits to be adopted, so that a stolen one can
// be revoked without being trusted first.
func (a *app) findHost(ctx context.Context, name string) (protocol.Host, error) {
	host, missing := a.broker.Host(ctx, name)
	if protocol.CodeOf(missing) != protocol.CodeNotFound {
		return host, missing
	}
	unknown, err := a.findUnknown(ctx, nil)
	if err != nil {
		return host, err
	}
	if host, err = pickUnknown(unknown, name); err == nil && host.ID == "" {
		err = fmt.Errorf("%w%s", missing, suggest.Hint(name, a.hostNames(ctx)))
	}
	return host, err
}

// findUnknown is [app.findHosts] among the hosts that wait to be adopted. With no names it returns all.
func (a *app) findUnknown(ctx context.Context, names []string) ([]protocol.Host, error) {
	var unknown []protocol.Host
	err := a.broker.Hosts(ctx, adminclient.HostFilter{State: protocol.StateUnknown}, func(h *protocol.Host) { unknown = append(unknown, *h) })
	if err != nil || len(names) == 0 {
		return unknown, err
	}
	hosts := make([]protocol.Host, len(names))
	for i, name := range names {
		if hosts[i], err = pickUnknown(unknown, name); err != nil {
			return nil, err
		}
		if hosts[i].ID == "" {
			return nil, fmt.Errorf("no host %q waits to be adopted; one is listed after its next check-in", name)
		}
	}
	return hosts, nil
}

// pickUnknown returns the zero host if none has the name or ID. Two may share a
// name: a retired machine, and the one that took its desk.
func pickUnknown(unknown []protocol.Host, name string) (found protocol.Host, _ error) {
	for _, h := range unknown {
		if !strings.EqualFold(h.ID, name) && !strings.EqualFold(h.Name, name) {
			continue
		}
		if found.ID != "" && found.ID != h.ID {
			return protocol.Host{}, fmt.Errorf("two unknown hosts are named %q, %s and %s; give the host ID", name, found.ID, h.ID)
		}
		found = h
	}
	return found, nil
}

// hostNames serves hints and completions, which do without if the broker fails.
func (a *app) hostNames(ctx context.Context) []string {
	hosts, _ := a.broker.HostRefs(ctx)
	names := make([]string, len(hosts))
	for i := range hosts {
		names[i] = protocol.Clean(hosts[i].Name)
	}
	slices.Sort(names)
	return names
}

func (a *app) completeHost(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	if a.connect() != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return a.hostNames(cmd.Context()), cobra.ShellCompDirectiveNoFileComp
}
