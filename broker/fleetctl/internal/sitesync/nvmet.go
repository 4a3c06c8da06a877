package sitesync

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"fleetidentity/internal/protocol"
)

// hostInfix stands between the prefix and the host ID in a host's NQN.
const hostInfix = ":host-"

// A Target is the kernel's NVMe target, as configfs shows it.
type Target struct {
	Root   string // such as /sys/kernel/config/nvmet
	Prefix string // of the fleet's host NQNs
}

// Change says what [Target.Allow] did to a subsystem.
type Change struct {
	Subsystem string `json:"subsystem"`
	Added     int    `json:"added"`
	Removed   int    `json:"removed"`
	// Unknown counts the fleet's NQNs that stay allowed though the broker has no record of them.
	Unknown int `json:"unknown"`
}

// Allow lets the active and expired hosts reach a subsystem, and removes the
// revoked and retired. A host that the broker has merely lost keeps its root disk.
func (t Target) Allow(subsystem string, hosts []protocol.HostRef) (Change, error) {
	change := Change{Subsystem: subsystem}
	root, err := filepath.Abs(t.Root)
	if err != nil {
		return change, err
	}
	if strings.Contains(subsystem+t.Prefix, "/") {
		return change, errors.New("an NQN cannot hold a slash")
	}
	links := filepath.Join(root, "subsystems", subsystem, "allowed_hosts")
	entries, err := os.ReadDir(links)
	if err != nil {
		return change, fmt.Errorf("the target has no subsystem %s that you can read: %w", subsystem, err)
	}
	anyHost := filepath.Join(links, "..", "attr_allow_any_host")
	if open, _ := os.ReadFile(anyHost); strings.TrimSpace(string(open)) == "1" {
		return change, fmt.Errorf("subsystem %s is open to any host; write 0 to %s", subsystem, anyHost)
	}
	prefix := t.Prefix + hostInfix
	linked, strangers := map[string]bool{}, map[string]string{}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			linked[entry.Name()] = true
		} else if other, id, ok := strings.Cut(entry.Name(), hostInfix); ok {
			strangers[id] = other
		}
	}
	var failed error
	for i := range hosts {
		// Under a mistyped prefix, a revoked host would keep its disk and no run would say so.
		if other, ok := strangers[hosts[i].ID]; ok && failed == nil && barred(hosts[i].State) {
			failed = fmt.Errorf("subsystem %s still allows the %s host %s under the prefix %s; check --nqn-prefix", subsystem, hosts[i].State, hosts[i].Name, other)
		}
		nqn := prefix + hosts[i].ID
		host, link := filepath.Join(root, "hosts", nqn), filepath.Join(links, nqn)
		switch state := hosts[i].State; {
		case state == protocol.StateUnknown || filepath.Base(link) != nqn:
			continue
		case state == protocol.StateActive || state == protocol.StateExpired:
			if linked[nqn] {
				break
			}
			if err = os.Mkdir(host, 0o755); err == nil || errors.Is(err, fs.ErrExist) {
				err = os.Symlink(host, link)
			}
			change.Added++
		case barred(state) && linked[nqn]:
			err = os.Remove(link)
			_ = os.Remove(host) // the kernel refuses while another subsystem allows it
			change.Removed++
		}
		// One host's failure must not keep a revoked one after it allowed.
		if failed == nil {
			failed = err
		}
		delete(linked, nqn)
	}
	change.Unknown = len(linked)
	return change, failed
}

func barred(state string) bool {
	return state == protocol.StateRevoked || state == protocol.StateRetired
}
