//go:build realparts

package system

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/godbus/dbus/v5"

	"fleetidentity/simtest/await"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// privateBus makes a new dbus-daemon in dir this process's system bus, and returns how to stop it.
func privateBus(t *testing.T, dir string) func() {
	address := "unix:path=" + filepath.Join(dir, "bus")
	t.Setenv("DBUS_SYSTEM_BUS_ADDRESS", address)
	write(t, dir, map[string]string{"bus.conf": `<busconfig><listen>` + address + `</listen><auth>EXTERNAL</auth><policy context="default">
		<allow user="*"/><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>`})
	daemon := exec.Command("dbus-daemon", "--nofork", "--print-address", "--config-file", filepath.Join(dir, "bus.conf"))
	out, err := daemon.StdoutPipe()
	check(t, errors.Join(err, daemon.Start()))
	stop := func() { _, _ = daemon.Process.Kill(), daemon.Wait() }
	t.Cleanup(stop)
	_, err = bufio.NewReader(out).ReadString('\n')
	check(t, err)
	return stop
}

// standIn answers as systemd and logind do, with their signatures.
type standIn struct {
	inhibited atomic.Bool
	calls     chan string
}

type unit struct {
	Name, Description, Load, Active, Sub, Following string
	Path                                            dbus.ObjectPath
	JobID                                           uint32
	JobType                                         string
	JobPath                                         dbus.ObjectPath
}

type inhibitor struct {
	What, Who, Why, Mode string
	UID, PID             uint32
}

func (s *standIn) Get(_, property string) (dbus.Variant, *dbus.Error) {
	return dbus.MakeVariant(map[string]string{"SystemState": "degraded"}[property]), nil
}

func (s *standIn) ListUnitsFiltered(states []string) ([]unit, *dbus.Error) {
	return []unit{{Name: "z.service", Path: "/", JobPath: "/"}, {Name: states[0] + ".mount", Path: "/", JobPath: "/"}}, nil
}

func (s *standIn) StartUnit(name, _ string) (dbus.ObjectPath, *dbus.Error) {
	s.calls <- "start " + name
	return "/job", nil
}

func (s *standIn) RebootWithFlags(flags uint64) *dbus.Error {
	if s.inhibited.Load() {
		return dbus.NewError("org.freedesktop.DBus.Error.AccessDenied", []any{"Access denied"})
	}
	s.calls <- fmt.Sprint("reboot ", flags)
	return nil
}

func (s *standIn) ListInhibitors() ([]inhibitor, *dbus.Error) {
	return []inhibitor{{"sleep", "other", "", "block", 0, 1}, {"shutdown", "other", "", "delay", 0, 1}, {"shutdown:sleep", "render", "frame 12", "block", 0, 1}}, nil
}

func (s *standIn) serve(t *testing.T) {
	conn, err := dbus.ConnectSystemBus()
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	for name, path := range map[string]dbus.ObjectPath{systemdName: systemdPath, logindName: logindPath} {
		_, err := conn.RequestName(name, 0)
		check(t, errors.Join(err, conn.Export(s, path, name+".Manager"), conn.Export(s, path, "org.freedesktop.DBus.Properties")))
	}
}

func TestRealBus(t *testing.T) {
	dir, other := t.TempDir(), &standIn{calls: make(chan string, 2)}
	stop := privateBus(t, dir)
	var s Systemd
	if _, _, err := s.Health(t.Context()); err == nil {
		t.Fatal("healthy without systemd")
	}
	stop()
	privateBus(t, dir)
	other.serve(t)
	await.True(t, "the restarted bus", func() bool {
		state, failed, _ := s.Health(t.Context())
		return state == "degraded" && slices.Equal(failed, []string{"failed.mount", "z.service"})
	})
	other.inhibited.Store(true)
	if err := s.Reboot(t.Context()); err == nil || err.Error() != "render holds an inhibitor: frame 12" {
		t.Fatal(err)
	}
	other.inhibited.Store(false)
	check(t, errors.Join(s.CheckIn(t.Context()), s.Reboot(t.Context())))
	if got := <-other.calls + ", " + <-other.calls; got != "start fleet-renew.service, reboot 1" {
		t.Fatal(got)
	}
}

// TestRealPolkit asks a polkitd that has only our rule, in a mount namespace in which the agent's user exists.
func TestRealPolkit(t *testing.T) {
	dir, err := os.MkdirTemp("", "fleet-polkit") // polkitd's own user must reach it
	check(t, errors.Join(err, os.Chmod(dir, 0o755)))
	t.Cleanup(func() { os.RemoveAll(dir) })
	rule, ruleErr := os.ReadFile("../../fleet-agent/50-fleet-agent.rules")
	users, usersErr := os.ReadFile("/etc/passwd")
	check(t, errors.Join(ruleErr, usersErr))
	const agent, nobody = 61999, 65534
	write(t, dir, map[string]string{"rules/50.rules": string(rule), "passwd": fmt.Sprintf("%sfleet-agent:x:%d:%[2]d::/:/bin/false\n", users, agent)})
	privateBus(t, dir)
	background := func(ctx context.Context, attributes *syscall.SysProcAttr, args ...string) int {
		cmd := exec.CommandContext(ctx, args[0], args[1:]...)
		cmd.Dir, cmd.SysProcAttr = dir, attributes
		check(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() })
		return cmd.Process.Pid
	}
	background(t.Context(), &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}, "sh", "-c",
		"mount --bind passwd /etc/passwd && mount --bind rules /usr/share/polkit-1/rules.d && exec /usr/lib/polkit-1/polkitd --no-debug")
	subjects := map[uint32]int{}
	for _, uid := range []uint32{agent, nobody} {
		subjects[uid] = background(t.Context(), &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}, "sleep", "600")
	}
	may := func(uid uint32, action string) bool {
		return exec.Command("pkcheck", strings.Fields(fmt.Sprintf("--process %d --action-id org.freedesktop.%s", subjects[uid], action))...).Run() == nil
	}
	await.True(t, "polkitd", func() bool { return may(agent, "login1.reboot") })
	const manage = "systemd1.manage-units --detail unit "
	for action, want := range map[string]bool{
		"login1.reboot-multiple-sessions": true, manage + "fleet-renew.service --detail verb start": true,
		"login1.reboot-ignore-inhibit": false, "login1.power-off": false, "login1.set-reboot-to-firmware-setup": false, "systemd1.manage-units": false,
		manage + "fleet-renew.service --detail verb stop": false, manage + "debug-shell.service --detail verb start": false,
	} {
		if may(agent, action) != want || may(nobody, action) {
			t.Errorf("%s: the agent should get %v, and nobody else anything", action, want)
		}
	}
}
