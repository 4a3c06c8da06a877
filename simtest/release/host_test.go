//go:build release

package release

import (
	"fmt"
	"strings"
)

// A host is a swtpm in a container, which stands for a machine.
type host struct {
	*container
	name, flags string
}

// newHost takes the flags by which a host's commands find the broker.
func (c *container) newHost(name, broker string) *host {
	c.t.Helper()
	h := &host{c, name, fmt.Sprintf(" --tpm /root/%s/tpm %s", name, broker)}
	h.powerOn()
	return h
}

func (h *host) powerOn() {
	h.t.Helper()
	h.run(fmt.Sprintf(`mkdir -p %[1]s; rm -f %[1]s/tpm
		systemd-run --unit=tpm-%[1]s swtpm socket --tpm2 --tpmstate dir=/root/%[1]s --flags not-need-init,startup-clear --server type=unixio,path=/root/%[1]s/tpm`, h.name))
	h.until("test -S " + h.name + "/tpm")
}

// exampleWords stand for a screen's six words in the docs.
const exampleWords = "lunar brisk oval velvet canyon mirror"

// enrol runs a command that shows words, and then approve with those words in place of exampleWords.
func (h *host) enrol(command, approve string, patterns ...string) {
	h.t.Helper()
	h.run(fmt.Sprintf("rm -f %[1]s/screen; systemd-run --unit=enrol-%[1]s -p StandardOutput=file:/root/%[1]s/screen %s", h.name, command+h.flags))
	words := h.until(fmt.Sprintf("grep -m1 -oP 'fingerprint: \\K.*' %s/screen || { cat %[1]s/screen; false; }", h.name))
	h.run(strings.ReplaceAll(approve, exampleWords, strings.TrimSpace(words)), patterns...)
	h.until("! systemctl is-active enrol-" + h.name)
	h.run("! systemctl is-failed enrol-" + h.name)
}

func (h *host) status(field string) string {
	h.t.Helper()
	return strings.TrimSpace(h.run(fmt.Sprintf("fleet-enrol status --tpm %s/tpm --json | jq -er .%s", h.name, field)))
}

func (h *host) renew() string { return "fleet-renew --force" + h.flags }
