//go:build release

package release

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// patience bounds every wait. Nothing that works comes near it.
const patience = 3 * time.Minute

// A container is a throw-away Debian machine under systemd. Its only network is its
// own loopback, with the address that the docs use, and it cannot set the clock.
type container struct {
	t    *testing.T
	init string // the process ID of its systemd
}

// The cgroup2 mount lets systemd boot on a machine that has the older hierarchy.
const bootScript = `
mount -t tmpfs tmpfs /run
umount --lazy /sys/fs/cgroup
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir upper work root
mount -t overlay -o "lowerdir=$1,upperdir=upper,workdir=work" overlay root
# A usual Debian keeps its man pages.
rm -f root/etc/dpkg/dpkg.cfg.d/99mmdebstrap
rm -f root/etc/resolv.conf
exec systemd-nspawn --quiet --boot --directory=root --machine=server --private-network --register=no --keep-unit \
	--resolv-conf=off --timezone=off --link-journal=no --console=pipe`

func boot(t *testing.T) *container {
	t.Helper()
	tree := run(t, checkout, "packer/tree.sh", "server", "simtest/release/server.packages")
	tree = strings.TrimSpace(tree[strings.LastIndex(strings.TrimSpace(tree), "\n")+1:])

	cmd := exec.Command("unshare", "--mount-proc", "--pid", "--fork", "--cgroup", "sh", "-ec", bootScript, "boot", tree)
	cmd.Dir = t.TempDir()
	console, err := os.Create(filepath.Join(cmd.Dir, "console"))
	check(t, err)
	defer console.Close()
	group := newCgroup(t)
	cmd.Stdout, cmd.Stderr = console, console
	cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(group.Fd())}
	check(t, cmd.Start())
	go func() { _ = cmd.Wait() }() // killed with its cgroup

	c := &container{t: t}
	eventually(t, "the container's boot", func() (string, bool) {
		pids, _ := os.ReadFile(filepath.Join(group.Name(), "payload/init.scope/cgroup.procs"))
		c.init, _, _ = strings.Cut(string(pids), "\n")
		state := ""
		if c.init != "" {
			state, _ = c.try("systemctl is-system-running")
		}
		shown, _ := os.ReadFile(console.Name())
		return string(shown) + state, state == "running\n" || state == "degraded\n"
	})
	t.Cleanup(func() {
		if t.Failed() {
			log, _ := c.try("systemctl --failed --no-legend; journalctl --no-pager --no-hostname | grep -Ev 'run-[pru][0-9a-f]|swtpm|polkitd' | cut -c1-250 | tail -n 40")
			t.Log(log)
		}
	})
	c.run("ip address add 192.0.2.10/24 dev lo")
	return c
}

// reboot restarts all of user space, once. It is asked for and watched from outside:
// systemd stops every process on its way down, and nsenter would stay stopped.
func (c *container) reboot() {
	c.t.Helper()
	run(c.t, "", "bash", "-c", "kill -s RTMIN+7 "+c.init)
	eventually(c.t, "systemd's restart", func() (string, bool) {
		args, _ := os.ReadFile("/proc/" + c.init + "/cmdline")
		return string(args), strings.Contains(string(args), "--switched-root")
	})
	c.until(`systemctl is-active multi-user.target; test -z "$(systemctl list-jobs --no-legend)"`)
}

// newCgroup makes one below the test's own. Whatever is in it dies with the test.
func newCgroup(t *testing.T) *os.File {
	self, err := os.ReadFile("/proc/self/cgroup")
	check(t, err)
	mount, _, _ := strings.Cut(run(t, "", "findmnt", "--noheadings", "--list", "--types", "cgroup2", "--output", "TARGET"), "\n")
	_, own, _ := strings.Cut("\n"+string(self), "\n0::")
	path, err := os.MkdirTemp(filepath.Join(mount, strings.TrimSpace(own)), "fleet-release-")
	check(t, err)
	group, err := os.Open(path)
	check(t, err)
	t.Cleanup(func() {
		group.Close()
		check(t, os.WriteFile(filepath.Join(path, "cgroup.kill"), []byte("1"), 0))
		eventually(t, "the container's end", func() (string, bool) {
			// Only empty folders can go, so the deepest go first.
			_ = filepath.WalkDir(path, func(name string, _ fs.DirEntry, _ error) error { _ = syscall.Rmdir(name); return nil })
			_, err := os.Stat(path)
			return path, err != nil
		})
	})
	return group
}

func eventually(t *testing.T, what string, attempt func() (said string, done bool)) string {
	t.Helper()
	for began := time.Now(); ; time.Sleep(200 * time.Millisecond) {
		said, done := attempt()
		waited := time.Since(began)
		if done {
			if waited > 5*time.Second {
				t.Logf("waited %.0f s for %.80s", waited.Seconds(), what)
			}
			return said
		}
		if waited > patience {
			t.Fatalf("gave up waiting for %s:\n%s", what, said)
		}
	}
}

// try runs a script as root in a login shell, in /root. Going through systemd-run
// keeps it within the container's capabilities.
func (c *container) try(script string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "nsenter", "--all", "--target", c.init, "systemd-run", "--quiet", "--wait", "--pipe", "--collect",
		"--expand-environment=no", "--uid=root", "--working-directory=/root", "--description=test",
		"bash", "--login", "-c", "set -eo pipefail\n"+script)
	cmd.WaitDelay = patience
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// run fails the test unless the script succeeds and its output matches each pattern.
func (c *container) run(script string, patterns ...string) string {
	c.t.Helper()
	out, err := c.try(script)
	if err != nil {
		c.t.Fatalf("%s\n--- %v:\n%s", script, err, out)
	}
	c.expect(out, patterns...)
	return out
}

// fails is run for a script that must not succeed.
func (c *container) fails(script string, patterns ...string) {
	c.t.Helper()
	out, err := c.try(script)
	if err == nil {
		c.t.Fatalf("%s\n--- succeeded:\n%s", script, out)
	}
	c.expect(out, patterns...)
}

// until repeats a script until it succeeds.
func (c *container) until(script string) string {
	c.t.Helper()
	return eventually(c.t, script, func() (string, bool) {
		out, err := c.try(script)
		return out, err == nil
	})
}

func (c *container) expect(out string, patterns ...string) {
	c.t.Helper()
	if i := slices.IndexFunc(patterns, func(p string) bool { return !regexp.MustCompile("(?m)" + p).MatchString(out) }); i >= 0 {
		c.t.Fatalf("want %s in:\n%s", patterns[i], out)
	}
}

// path returns the name that one of the container's files has on this machine.
func (c *container) path(name string) string { return "/proc/" + c.init + "/root" + name }

// put copies files or folders of this machine into one of the container's folders.
func (c *container) put(folder string, paths ...string) {
	c.t.Helper()
	run(c.t, "", slices.Concat([]string{"cp", "-r", "-t", c.path(folder)}, paths)...)
}
