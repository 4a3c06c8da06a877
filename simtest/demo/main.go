// Demo shows the life of one host with the real commands and a simulated TPM.
// It needs no TPM, VM or root. Run it with "make demo".
package main

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"golang.org/x/term"

	"fleetidentity/internal/buildinfo"
	"fleetidentity/simtest/internal/rig"
)

const usage = `Usage: demo

Enrols, renews and revokes one simulated host. On a terminal you type its words.
Nothing is kept. Exit codes: 0 done, 1 failed, 2 wrong usage.
`

const machine = "studio-7"

func main() {
	flag.Usage = func() { fmt.Fprint(os.Stderr, usage) }
	version := flag.Bool("version", false, "")
	flag.Parse()
	switch {
	case *version:
		fmt.Println("demo", buildinfo.Version)
	case flag.NArg() > 0:
		flag.Usage()
		os.Exit(2)
	default:
		if err := run(); err != nil {
			fmt.Fprintln(os.Stderr, "demo:", err)
			os.Exit(1)
		}
	}
}

func run() error {
	dir, err := os.MkdirTemp("", "fleet-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	site, err := rig.NewSite(dir)
	if err != nil {
		return err
	}
	defer site.Close()
	interrupted, done := make(chan os.Signal, 1), make(chan error, 1)
	signal.Notify(interrupted, os.Interrupt, syscall.SIGTERM)
	go func() { done <- (&demo{Site: site}).play() }()
	select {
	case err := <-done:
		return err
	case <-interrupted:
		return errors.New("interrupted")
	}
}

// A demo keeps its first error, and does nothing after it.
type demo struct {
	*rig.Site
	err error
}

func (d *demo) say(format string, args ...any) {
	if d.err == nil {
		fmt.Printf(format+"\n", args...)
	}
}

func (d *demo) quote(output string) {
	for line := range strings.Lines(output) {
		d.say("          %s", strings.TrimRight(line, "\n"))
	}
}

// step shows a command and its output, and reports whether it succeeded.
func (d *demo) step(who string, args ...string) bool {
	if d.err != nil {
		return false
	}
	d.say("  %-5s $ %s", who, strings.Join(args, " "))
	if who == "host" {
		args = d.Host(args[0], machine, args[1:]...)
	}
	out, err := d.Command(args...).CombinedOutput()
	d.quote(string(out))
	return err == nil
}

func (d *demo) must(as bool) {
	if !as && d.err == nil {
		d.err = errors.New("that is not what should have happened")
	}
}

func (d *demo) play() error {
	if _, err := d.Broker(); err != nil {
		return err
	}
	if _, err := d.Simulator(machine); err != nil {
		return err
	}
	host, err := d.Start(d.Host("fleet-enrol", machine)...)
	if err != nil {
		return err
	}
	words, err := host.Words()
	if err != nil {
		return err
	}
	d.say("A new machine makes a key in its TPM and shows six words.")
	d.say("  host  $ fleet-enrol")
	d.quote("fingerprint: " + words)

	d.say("\nAn admin types them. No other words approve it.")
	d.approve(words)
	if d.err == nil {
		d.err = host.Wait()
	}

	d.say("\nThe certificate is now in the TPM. The host ID names its root disk, for life.")
	d.must(d.step("host", "fleet-enrol", "status"))

	d.say("\nIt renews with no human, and changes its key when asked.")
	d.must(d.step("host", "fleet-renew", "--force"))
	d.must(d.step("admin", "fleetctl", "rotate", machine))
	d.must(d.step("host", "fleet-renew"))

	d.say("\nOnce revoked, it is refused.")
	d.must(d.step("admin", "fleetctl", "revoke", machine, "--reason", "stolen"))
	d.must(!d.step("host", "fleet-renew"))
	return d.err
}

func (d *demo) approve(words string) {
	attempt := func(typed string) bool {
		return d.step("admin", append(append([]string{"fleetctl", "approve"}, strings.Fields(typed)...), "--name", machine)...)
	}
	if term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd())) {
		for input := bufio.NewScanner(os.Stdin); ; {
			fmt.Print("  Your turn (four letters of each will do; Enter types them for you): ")
			if !input.Scan() || strings.TrimSpace(input.Text()) == "" {
				break
			}
			if attempt(input.Text()) {
				return
			}
		}
	}
	d.must(attempt(words))
}
