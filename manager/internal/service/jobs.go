package service

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"fleetidentity/internal/adminclient"
	"fleetidentity/manager/internal/export"
	"fleetidentity/manager/internal/feed"
	"fleetidentity/manager/internal/store"
)

const (
	day = 24 * time.Hour
	// alertAfter lets a restart of the broker, or of InfluxDB, pass without an alert.
	alertAfter = time.Minute
	caWarning  = 90 * day
	crlWarning = 7 * day
)

// A job runs again and again, with a pause between runs.
type job struct {
	name  string
	pause time.Duration
	run   func(context.Context) error
	// leader keeps the job to one replica. The others are safe to run on all.
	leader bool
	// alert, if set, is raised while the job keeps failing.
	alert string
}

func (s *Service) startJobs(ctx context.Context) {
	const quick = 250 * time.Millisecond
	// The slow jobs keep pace with the reports, whose news they act on.
	slow := min(s.ReportInterval, 15*time.Second)
	jobs := []job{
		{name: "watch for changes", pause: quick, run: s.hub.Watch},
		{name: "store reports", pause: quick, run: s.hub.Flush},
		{name: "heartbeat", pause: min(slow, 2*time.Second), run: s.heartbeat},
		{name: "follow the feed", pause: 20 * time.Millisecond, alert: store.AlertFeed,
			run: func(ctx context.Context) error { return feed.Next(ctx, s.store, s.broker, max(slow, time.Second)) }},
		{name: "renew the certificate", pause: min(s.ReportInterval, time.Minute), alert: store.AlertCertificate, run: s.refreshIdentity},
		{name: "write the image map", pause: 2 * quick, alert: store.AlertImageMap, run: func(ctx context.Context) error { return s.Map.Sync(ctx, s.store) }},
		{name: "step rollouts", pause: min(slow, time.Second), leader: true, run: func(ctx context.Context) error {
			return s.store.StepRollouts(ctx, time.UnixMilli(s.listeningSince.Load()))
		}},
		{name: "store long lists of invitations", pause: quick, leader: true, run: s.store.StoreInvitations},
		{name: "sweep", pause: slow, leader: true, run: s.sweep},
		{name: "ask after the broker", pause: slow, leader: true, alert: store.AlertBroker, run: s.checkBroker},
	}
	if s.Influx != nil {
		jobs = append(jobs, job{name: "write to InfluxDB", pause: min(slow, 5*time.Second), alert: store.AlertInflux, run: s.Influx.Flush})
	}
	if s.Webhook != nil {
		jobs = append(jobs, job{name: "call the webhook", pause: min(slow, 5*time.Second), leader: true, alert: store.AlertWebhook,
			run: func(ctx context.Context) error { return s.Webhook.Sync(ctx, s.store) }})
	}
	if s.AuditLog != "" {
		log := export.AuditLog{Path: s.AuditLog, Bookmark: filepath.Join(s.Dir, auditBookmark)}
		jobs = append(jobs, job{name: "write the audit log", pause: min(slow, time.Second), alert: store.AlertAuditLog,
			run: func(ctx context.Context) error { return log.Sync(ctx, s.store) }})
	}
	// A part that has been switched off has no fault, and its alert must go.
	for _, alert := range []string{store.AlertInflux, store.AlertWebhook, store.AlertAuditLog} {
		if !slices.ContainsFunc(jobs, func(j job) bool { return j.alert == alert }) {
			jobs = append(jobs, job{name: "resolve " + alert, pause: slow, leader: true, alert: alert, run: func(context.Context) error { return nil }})
		}
	}
	for _, j := range jobs {
		s.running.Go(func() { s.repeat(ctx, j) })
	}
}

// repeat logs a failure when it begins or changes, not each time it recurs.
func (s *Service) repeat(ctx context.Context, j job) {
	var failure string
	var since, resolvedAt time.Time
	owner := s.replica
	if j.leader {
		owner = "" // its alert passes to the next leader
	}
	for pause := time.Duration(0); ; pause = j.pause {
		if failure != "" {
			pause = max(pause, time.Second)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		if j.leader && !s.leads.Load() {
			continue
		}
		switch err := j.run(ctx); {
		case ctx.Err() != nil:
		case err == nil:
			if failure != "" {
				s.Log.Info("works again", "job", j.name)
			}
			// Now and then, not once: the alert may be that of a replica that has since died.
			if failure = ""; j.alert != "" && time.Since(resolvedAt) > store.ReplicaTimeout/2 {
				resolvedAt = time.Now()
				_ = s.store.SetReplicaAlert(ctx, owner, j.alert, "")
			}
		default:
			if failure == "" {
				since = time.Now()
			}
			if failure != err.Error() {
				failure = err.Error()
				s.Log.Warn("failed", "job", j.name, "err", err)
			}
			// A broker that is away has an alert of its own.
			covered := j.alert == store.AlertFeed && errors.Is(err, adminclient.ErrUnreachable)
			if j.alert != "" && !covered && time.Since(since) >= min(alertAfter, s.ReportInterval) {
				resolvedAt = time.Time{}
				_ = s.store.SetReplicaAlert(ctx, owner, j.alert, failure) // is tried again at the next failure
			}
		}
	}
}

func (s *Service) heartbeat(ctx context.Context) error {
	leads, err := s.store.Heartbeat(ctx, s.replica, s.Map.Written())
	if s.leads.Store(leads); err != nil || s.listeningSince.Load() == 0 {
		s.listeningSince.Store(time.Now().UnixMilli())
	}
	return err
}

func (s *Service) sweep(ctx context.Context) error {
	err := errors.Join(s.store.Reap(ctx), s.store.SweepInvitations(ctx))
	// After the manager's own absence, hosts get time to return before they count as silent.
	if time.Since(time.UnixMilli(s.listeningSince.Load())) > min(s.SilentAfter, 2*time.Minute) {
		err = errors.Join(err, s.store.SweepSilent(ctx, s.SilentAfter))
	}
	return err
}

// checkBroker fails while the broker is away or lists problems.
func (s *Service) checkBroker(ctx context.Context) error {
	health, err := s.broker.Health(ctx)
	if err == nil {
		s.health = health
	} else if health = s.health; health.Seq == 0 {
		return err
	}
	// With the broker away its last word stands, for the CRL and certificates do run out.
	for _, limit := range []struct {
		alert, text string
		end         time.Time
		warning     time.Duration
	}{
		{store.AlertCA, "a CA of the fleet expires on %s: add its successor", health.CANotAfter, caWarning},
		{store.AlertCRL, "the CRL goes stale on %s, and RADIUS then refuses every host", health.CRLNextUpdate, crlWarning},
	} {
		if limit.end.IsZero() {
			continue
		}
		var message string
		if time.Until(limit.end) < limit.warning {
			message = fmt.Sprintf(limit.text, limit.end.UTC().Format(time.DateOnly))
		}
		err = errors.Join(err, s.store.SetAlert(ctx, limit.alert, message))
	}
	if at, cursorErr := s.store.Cursor(ctx); cursorErr == nil && at.Seq >= health.Seq {
		err = errors.Join(err, s.store.SweepExpiring(ctx))
	}
	if err == nil && len(health.Problems) > 0 {
		return errors.New(strings.Join(health.Problems, "; "))
	}
	return err
}
