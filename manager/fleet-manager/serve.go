package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"fleetidentity/internal/ready"
	"fleetidentity/manager/internal/bootmap"
	"fleetidentity/manager/internal/export"
	"fleetidentity/manager/internal/influx"
	"fleetidentity/manager/internal/service"
)

type serveFlags struct {
	service.Config
	influx                                         influx.Config
	influxTokenFile, webhookURL, webhookSecretFile string
}

func serveCommand(at *place) *cobra.Command {
	c := serveFlags{Map: &bootmap.Writer{}, Log: slog.New(slog.NewTextHandler(os.Stderr, nil))}
	cmd := &cobra.Command{
		Use: "serve --broker URL --creds DIR --name HOST", Short: "Run the manager until SIGINT or SIGTERM", Args: cobra.NoArgs,
		Long: `Run the manager until SIGINT or SIGTERM.

Its credential comes from: fleetctl admin add manager --role manager --server-name HOST --out DIR`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c.Dir, c.Database = at.dir, at.database
			if err := c.complete(); err != nil {
				return err
			}
			// Nearly all of the heap is idle streams, which Go's default would double.
			if os.Getenv("GOGC") == "" {
				debug.SetGCPercent(50)
			}
			s, err := service.Start(cmd.Context(), c.Config)
			if err != nil {
				return err
			}
			defer s.Close()
			if s.FirstLink != "" {
				fmt.Println("first admin:", s.FirstLink)
			}
			c.Log.Info("listening", "agents", s.Agents, "console", s.ConsoleURL, "metrics", s.Metrics)
			ready.Tell()
			<-cmd.Context().Done()
			return nil
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&c.BrokerURL, "broker", "", "the `URL` of the broker's admin listener")
	f.StringVar(&c.Creds, "creds", "", "the `folder` of a credential with the role manager")
	f.StringSliceVar(&c.Names, "name", nil, "a `host` name or address by which agents or browsers reach the manager; repeatable")
	f.StringVar(&c.Listen, "listen", ":8445", "the `address` for agents")
	f.StringVar(&c.ConsoleListen, "console-listen", "127.0.0.1:8446", "the `address` for browsers")
	f.StringVar(&c.ConsoleURL, "console-url", "", "the console's `URL`, to which passkeys are bound (default: http://localhost:PORT)")
	f.StringVar(&c.ConsoleCert, "console-cert", "", "a PEM `file` with the console's chain (default: the manager's own certificate)")
	f.StringVar(&c.ConsoleKey, "console-key", "", "a PEM `file` with its key")
	f.BoolVar(&c.ConsolePlain, "console-plain", false, "serve the console without TLS, behind a proxy that adds it")
	f.StringVar(&c.MetricsListen, "metrics-listen", "", "an `address` for GET /metrics, without TLS or sign-in")
	f.StringVar(&c.Map.DnsmasqDir, "dnsmasq-map", "", "write the image map for dnsmasq into this `folder`")
	f.StringVar(&c.Map.BootFile, "boot-file", bootmap.Placeholder+"/fleet.efi", "the file `name` that dnsmasq hands out")
	f.StringVar(&c.Map.NginxFile, "nginx-map", "", "write the image map for nginx to this `file`")
	f.StringVar(&c.Map.Reload, "map-reload", "", "a shell `command` that makes the boot server read the map")
	f.StringVar(&c.influx.URL, "influx-url", "", "send hosts' load to the InfluxDB at this `URL`")
	f.StringVar(&c.influx.Bucket, "influx-bucket", "fleet", "its database or `bucket`")
	f.StringVar(&c.influx.Org, "influx-org", "", "its `organisation`; selects the version 2 API")
	f.StringVar(&c.influxTokenFile, "influx-token-file", "", "a `file` with its token, or USER:PASSWORD")
	f.StringVar(&c.webhookURL, "webhook", "", "post alerts to this `URL`")
	f.StringVar(&c.webhookSecretFile, "webhook-secret-file", "", "a `file` with the secret that signs them")
	f.StringVar(&c.AuditLog, "audit-log", "", "append every event to this `file`, as JSON lines")
	f.DurationVar(&c.ReportInterval, "report-interval", time.Minute, "how often an agent reports when nothing changes")
	f.DurationVar(&c.SilentAfter, "silent-after", time.Hour, "how long a host may be offline without an alert")
	for _, name := range []string{"broker", "creds", "name"} {
		cobra.CheckErr(cmd.MarkFlagRequired(name))
	}
	cmd.MarkFlagsRequiredTogether("console-cert", "console-key")
	cmd.MarkFlagsRequiredTogether("webhook", "webhook-secret-file")
	return cmd
}

func (c *serveFlags) complete() (err error) {
	switch {
	case c.ReportInterval < 100*time.Millisecond || c.ReportInterval > time.Hour || c.SilentAfter <= 0:
		return errors.New("--report-interval must be from 100ms to 1h, and --silent-after above 0")
	case !strings.Contains(c.Map.BootFile, bootmap.Placeholder) || strings.ContainsAny(c.Map.BootFile, "\"\\\n"):
		return fmt.Errorf("--boot-file must hold %s, and no quote or backslash", bootmap.Placeholder)
	case (c.Map.DnsmasqDir+c.Map.NginxFile == "") != (c.Map.Reload == ""):
		return errors.New("--map-reload goes with --dnsmasq-map or --nginx-map: neither server sees a new map until it is reloaded")
	}
	if c.influx.URL != "" {
		if c.influx.Token, err = readSecret(c.influxTokenFile); err != nil {
			return err
		}
		if c.Influx, err = influx.New(c.influx); err != nil {
			return err
		}
	}
	secret, err := readSecret(c.webhookSecretFile)
	if err == nil && c.webhookURL != "" {
		c.Webhook, err = export.NewWebhook(c.webhookURL, secret)
	}
	return err
}

func readSecret(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	secret, err := os.ReadFile(path)
	return strings.TrimSpace(string(secret)), err
}
