// Package system is the running machine as fleet-agent sees it: [Systemd] over
// D-Bus, and [Kernel] through /proc and /sys.
package system

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"
)

const (
	systemdName = "org.freedesktop.systemd1"
	systemdPath = "/org/freedesktop/systemd1"
	logindName  = "org.freedesktop.login1"
	logindPath  = "/org/freedesktop/login1"
	renewUnit   = "fleet-renew.service"
	// checkInhibitors is SD_LOGIND_ROOT_CHECK_INHIBITORS: even root is then held up by one.
	checkInhibitors = uint64(1)
	callTimeout     = 20 * time.Second
)

// Systemd talks to systemd and logind on the system bus. The zero value connects
// when first used, and again if the bus restarts. It is not for concurrent use.
type Systemd struct{ conn *dbus.Conn }

func (s *Systemd) call(ctx context.Context, name string, path dbus.ObjectPath, method string, args []any, results ...any) (err error) {
	if s.conn == nil || !s.conn.Connected() {
		if s.conn, err = dbus.ConnectSystemBus(); err != nil {
			return fmt.Errorf("the system bus: %w", err)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return s.conn.Object(name, path).CallWithContext(ctx, method, 0, args...).Store(results...)
}

// Health returns systemd's state, such as "running", and its failed units in order.
func (s *Systemd) Health(ctx context.Context) (state string, failed []string, err error) {
	if err := s.call(ctx, systemdName, systemdPath, "org.freedesktop.DBus.Properties.Get", []any{systemdName + ".Manager", "SystemState"}, &state); err != nil {
		return "", nil, err
	}
	var units [][]any
	if err := s.call(ctx, systemdName, systemdPath, systemdName+".Manager.ListUnitsFiltered", []any{[]string{"failed"}}, &units); err != nil {
		return "", nil, err
	}
	for _, unit := range units {
		failed = append(failed, fmt.Sprint(unit[0]))
	}
	slices.Sort(failed)
	return state, failed, nil
}

// CheckIn starts fleet-renew, and does not wait for it.
func (s *Systemd) CheckIn(ctx context.Context) error {
	var job dbus.ObjectPath
	return s.call(ctx, systemdName, systemdPath, systemdName+".Manager.StartUnit", []any{renewUnit, "fail"}, &job)
}

// Reboot asks logind for a reboot. logind is what honours inhibitors; they are
// listed here only to say who holds one.
func (s *Systemd) Reboot(ctx context.Context) error {
	err := s.call(ctx, logindName, logindPath, logindName+".Manager.RebootWithFlags", []any{checkInhibitors})
	if err == nil {
		return nil
	}
	var inhibitors []struct {
		What, Who, Why, Mode string
		UID, PID             uint32
	}
	_ = s.call(ctx, logindName, logindPath, logindName+".Manager.ListInhibitors", nil, &inhibitors)
	for _, lock := range inhibitors {
		if strings.HasPrefix(lock.Mode, "block") && strings.Contains(lock.What, "shutdown") {
			return fmt.Errorf("%s holds an inhibitor: %s", lock.Who, lock.Why)
		}
	}
	return err
}
