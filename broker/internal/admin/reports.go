package admin

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"fleetidentity/broker/internal/web"
	"fleetidentity/internal/protocol"
)

var states = []string{protocol.StateActive, protocol.StateExpired, protocol.StateRevoked, protocol.StateRetired, protocol.StateUnknown}

// hosts streams its array, so that a list of the whole fleet is never in memory.
func hosts(c *call) (_ any, err error) {
	query, times := c.URL.Query(), map[string]time.Time{}
	for _, name := range []string{"expires_before", "seen_before", "seen_after"} {
		if times[name], err = time.Parse(time.RFC3339, query.Get(name)); err != nil && query.Get(name) != "" {
			return nil, protocol.Errorf(protocol.CodeBadRequest, "%s is not an RFC 3339 time", name)
		}
	}
	state, alert := query.Get("state"), query.Get("alert") != ""
	if state != "" && !slices.Contains(states, state) {
		return nil, protocol.Errorf(protocol.CodeBadRequest, "the state must be one of %s", strings.Join(states, ", "))
	}
	before := func(t, limit time.Time) bool { return limit.IsZero() || t.Before(limit) }
	list, err := c.Hosts(func(h *protocol.Host) bool {
		return (state == "" || h.State == state) && (!alert || h.Alert != nil) && before(h.NotAfter, times["expires_before"]) &&
			before(h.LastSeen, times["seen_before"]) && !h.LastSeen.Before(times["seen_after"])
	})
	if err != nil {
		return nil, err
	}
	web.Send(c.w, http.StatusOK, []byte("["))
	out := bufio.NewWriterSize(c.w, 1<<16)
	encoder, comma := json.NewEncoder(out), ""
	var host protocol.Host
	row := func() any { return &host }
	if query.Get("refs") != "" {
		row = func() any { return protocol.HostRef{ID: host.ID, Name: host.Name, State: host.State} }
	}
	for host = range list {
		if _, _ = out.WriteString(comma); encoder.Encode(row()) != nil {
			return nil, nil // the client left
		}
		comma = ","
	}
	_, _ = out.WriteString("]\n")
	_ = out.Flush()
	return nil, nil
}

func health(c *call) (any, error) {
	h := c.Health(c.Context())
	status, body := web.Encode(h, nil)
	if len(h.Problems) > 0 {
		status = http.StatusServiceUnavailable
	}
	web.Send(c.w, status, body)
	return nil, nil
}

func metrics(c *call) (any, error) {
	h, counts := c.Health(c.Context()), c.Counts()
	out := []byte("# HELP fleet_hosts Hosts by state.\n# TYPE fleet_hosts gauge\n")
	for _, state := range states {
		out = fmt.Appendf(out, "fleet_hosts{state=%q} %d\n", state, counts.States[state])
	}
	metric := func(name, kind, help string, value any) {
		out = fmt.Appendf(out, "# HELP %s %s\n# TYPE %[1]s %[3]s\n%[1]s %[4]d\n", name, help, kind, value)
	}
	left := func(name, of string, until time.Time) {
		if !until.IsZero() {
			metric(name, "gauge", "Time left on "+of+".", int64(until.Sub(c.Now()).Seconds()))
		}
	}
	metric("fleet_pending_requests", "gauge", "Requests in the queue.", counts.Pending)
	metric("fleet_alerting_hosts", "gauge", "Hosts that report a fault.", counts.Alerts)
	metric("fleet_problems", "gauge", "Problems that the health route lists.", len(h.Problems))
	metric("fleet_journal_records_total", "counter", "Records in the journal.", h.Seq)
	left("fleet_ca_expiry_seconds", "the CA that expires first", h.CANotAfter)
	left("fleet_crl_expiry_seconds", "the CRL", h.CRLNextUpdate)
	left("fleet_soonest_host_expiry_seconds", "the active host that expires first", counts.Soonest)
	web.Write(c.w, http.StatusOK, "text/plain; version=0.0.4", out)
	return nil, nil
}
