package link

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"fleetidentity/host/internal/cmdline"
	"fleetidentity/host/internal/dmi"
	"fleetidentity/host/internal/status"
	"fleetidentity/simtest/must"
)

func TestNoCheckIsSkippedForWantOfAnArgument(t *testing.T) {
	all := []string{"rd.fleet.target=nas", "rd.fleet.subsystem=nqn.2020-01.a:b", "rd.fleet.roothash=" + strings.Repeat("0", 64), "rd.fleet.hashoffset=4096", "rd.dot1x.radius_name=r"}
	check := func(line string) error {
		args, err := cmdline.Parse(line)
		if err != nil {
			t.Fatal(err)
		}
		return complete(args)
	}
	for _, word := range all {
		name, _, _ := strings.Cut(word, "=")
		if err := check(strings.Replace(strings.Join(all, " "), word, "", 1)); err == nil || !strings.HasSuffix(err.Error(), "lacks "+name+"=") {
			t.Errorf("without %s: %v", name, err)
		}
	}
	equal(t, "with all", check(strings.Join(all, " ")), nil)
	equal(t, "open", check(strings.Join(all[:4], " ")+" rd.dot1x=0"), nil)
}

func TestStuckBootEndsUnlessARebootWouldDoHarm(t *testing.T) {
	for want, states := range map[bool][]status.Status{
		true:  {{}, {State: status.Refused, Port: "eth0"}, {State: status.Up}, {State: status.NoCarrier}},
		false: {{State: status.NoCarrier, Port: "eth0"}, {State: status.Recovering, Enrolling: true}},
	} {
		for _, s := range states {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				began := time.Now()
				if got := stuck(ctx, func() status.Status { return s }); got != want || time.Since(began) < 15*time.Minute {
					t.Errorf("%+v: %v after %v", s, got, time.Since(began))
				}
			})
		}
	}
}

func TestOnlyALateTPMEndsTheKeeper(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		node, class := filepath.Join(dir, "node"), filepath.Join(dir, "class")
		ends := func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			return tpmComesLate(ctx, node, class)
		}
		equal(t, "with no TPM", ends(), false)
		time.AfterFunc(45*time.Second, func() { _ = os.WriteFile(class, nil, 0o644) })
		equal(t, "with a late one", ends(), true)
		equal(t, "write", os.WriteFile(node, nil, 0o644), nil)
		equal(t, "with one in reach", ends(), false)
	})
}

func TestStatusCommand(t *testing.T) {
	path := filepath.Join(t.TempDir(), "status.json")
	for state, code := range map[status.State]int{status.Up: 0, status.Refused: exitDown} {
		equal(t, "write", status.Write(path, status.Status{State: state, Dot1X: true, Detail: "a\x1bb"}), nil)
		var out strings.Builder
		equal(t, "exit status", printStatus(&out, path, false), code)
		if !strings.Contains(out.String(), "detail      a b\nprotection  802.1X, not encrypted\n") {
			t.Error(out.String())
		}
	}
}

func TestStageCopiesWhatLinksPointTo(t *testing.T) {
	root := t.TempDir()
	files := map[string]string{fileList: "/lib/libx.so.1\n/ca.pem\n", "lib/libx.so.1.2": "library", "ca.pem": "CA", dmi.Dir + "/board_serial": "7"}
	for _, path := range survivors {
		files["usr/lib/"+path] = "unit"
	}
	for path, text := range files {
		path = filepath.Join(root, path)
		equal(t, "mkdir", os.MkdirAll(filepath.Dir(path), 0o755), nil)
		equal(t, "write", os.WriteFile(path, []byte(text), 0o755), nil)
	}
	equal(t, "chmod", os.Chmod(filepath.Join(root, "ca.pem"), 0o600), nil)
	if err := stage(root); err == nil || !strings.Contains(err.Error(), "libx.so.1") {
		t.Errorf("with a file missing: %v", err)
	}
	equal(t, "link", os.Symlink("libx.so.1.2", filepath.Join(root, "lib/libx.so.1")), nil)
	equal(t, "stage", stage(root), nil)
	for path, want := range map[string]string{ownRoot + "/lib/libx.so.1": "library", "run/" + survivors[0]: "unit"} {
		got, _ := os.ReadFile(filepath.Join(root, path))
		equal(t, path, string(got), want)
	}
	for path, want := range map[string]os.FileMode{ownRoot + "/ca.pem": 0o644, ownRoot + helperDir: 0o750, dmi.Dir + "/board_serial": 0o440} {
		equal(t, path, must.Get(os.Stat(filepath.Join(root, path))).Mode().Perm(), want)
	}
}

func TestTheStatusCannotChooseTheKernelsOptions(t *testing.T) {
	for _, id := range []string{"", "abab", "abababababab,traddr=192.0.2.1,ab"} {
		if err := new(host).connect(t.Context(), status.Status{HostID: id}, errand{}, 1); err == nil || !strings.Contains(err.Error(), "not a host ID") {
			t.Errorf("%q: %v", id, err)
		}
	}
}
