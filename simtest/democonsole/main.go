// Democonsole runs a broker, a manager and some simulated hosts, and prints the
// console's link. It needs no TPM, VM or root. Run it with "make demo-console".
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"syscall"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/buildinfo"
	"fleetidentity/internal/protocol"
	"fleetidentity/simtest/internal/rig"
	"fleetidentity/simtest/simhost"
)

const usage = `Usage: democonsole [--console-listen ADDR]

Runs until interrupted, and keeps nothing. Exit codes: 0 done, 1 failed, 2 wrong usage.
`

const enrolled, waiting = 12, 3

func main() {
	flag.Usage = func() { fmt.Fprint(os.Stderr, usage) }
	version := flag.Bool("version", false, "")
	listen := flag.String("console-listen", "127.0.0.1:0", "")
	if flag.Parse(); *version {
		fmt.Println("democonsole", buildinfo.Version)
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *listen)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "democonsole:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, consoleListen string) error {
	dir, err := os.MkdirTemp("", "fleet-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	fmt.Println("Building and starting a broker and a manager...")
	site, err := rig.NewSite(dir)
	if err != nil {
		return err
	}
	defer site.Close()
	if _, err := site.Broker(); err != nil {
		return err
	}
	agents := rig.FreeAddress()
	manager, err := site.Manager(agents, "--console-listen", consoleListen, "--report-interval", "2s")
	if err != nil {
		return err
	}
	broker, err := site.SoftwareHosts()
	if err != nil {
		return err
	}
	powerOn := func(identity *brokertest.Host) {
		h := simhost.New(broker, identity, agents)
		h.MapFile, h.Poll, h.BootTime = site.File(rig.ImageMap), time.Second, 3*time.Second
		h.Run(ctx)
	}

	fmt.Printf("\n%d simulated hosts are enrolled. These wait for you, and their screens say:\n\n", enrolled)
	for i := range enrolled + waiting {
		h, room := broker.NewHost(), []string{"studio", "library", "lab"}[i%3]
		h.Context.Switch, h.Context.Port = "sw-"+room, fmt.Sprint("Gi1/0/", i+1)
		if i < enrolled {
			if err := h.Enrol(protocol.Approval{
				Name: fmt.Sprintf("%s-%d", room, i/3+1), AssetTag: fmt.Sprint("A-", 1001+i), Location: "The " + room, Labels: map[string]string{"room": room},
			}); err != nil {
				return err
			}
			go powerOn(h)
			continue
		}
		answer, err := h.Request()
		if err != nil {
			return err
		}
		fmt.Printf("  %s   %s\n", h.Context.Serial, answer.Fingerprint)
		go func() {
			if awaitApproval(ctx, h) {
				fmt.Println(h.Context.Serial, "is enrolled as", h.Leaf().Subject.CommonName)
				powerOn(h)
			}
		}()
	}
	fmt.Printf(`
Open the console, make a passkey, and type a machine's words:

  %s

Then roll out the image "2.0", or "2.1-broken" to see a rollout halt. Ctrl-C ends the demo.
`, regexp.MustCompile(`http://\S+#\S+`).FindString(manager.Output()))
	<-ctx.Done()
	return nil
}

// awaitApproval asks again whenever the request lapses, as a real host does.
func awaitApproval(ctx context.Context, h *brokertest.Host) bool {
	for ctx.Err() == nil && h.Cert == nil {
		if status, _ := h.Status(30); status.Status != protocol.StatusPending && h.Cert == nil {
			time.Sleep(5 * time.Second)
			_, _ = h.Request() // refused for as long as a denial lasts
		}
	}
	return h.Cert != nil
}
