package main

import (
	"context"
	"fmt"

	"fleetidentity/broker/fleetctl/internal/display"

	"github.com/spf13/cobra"
)

func (a *app) healthCommand() *cobra.Command {
	var metrics bool
	cmd := &cobra.Command{Use: "health", Short: "Ask the broker how it is; exit 4 if it has a problem"}
	cmd.Flags().BoolVar(&metrics, "metrics", false, "print its Prometheus metrics instead")
	cmd.RunE = a.online(func(ctx context.Context, _ []string) error {
		if err := a.excludes("metrics", "json"); err != nil {
			return err
		}
		if metrics {
			text, err := a.broker.Metrics(ctx)
			if err == nil {
				_, err = a.out.Write(text)
			}
			return err
		}
		health, err := a.broker.Health(ctx)
		if err != nil {
			return err
		}
		details := display.Fields{
			{"Version", health.Version}, {"Journal", display.Plural(health.Seq, "record")},
			{"CA expires", display.Stamp(health.CANotAfter)}, {"CRL good to", display.Stamp(health.CRLNextUpdate)},
		}
		for _, problem := range health.Problems {
			details = append(details, [2]string{"Problem", problem})
			err = fmt.Errorf("%w: %s", errUnhealthy, display.Plural(len(health.Problems), "problem"))
		}
		if a.json {
			if err := a.printJSON(health); err != nil {
				return err
			}
		} else if details.Print(a.out); err == nil {
			display.Fields{{"Problems", "none"}}.Print(a.out)
		}
		return err
	})
	return cmd
}
