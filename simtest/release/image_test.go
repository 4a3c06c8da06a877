//go:build release

package release

import (
	"bytes"
	"debug/elf"
	"debug/pe"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"fleetidentity/internal/fingerprint"
	"fleetidentity/simtest/markdown"
	"fleetidentity/simtest/must"
)

func read(path string) string { return string(must.Get(os.ReadFile(path))) }

func write(t *testing.T, path, content string) {
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(content), 0o755))
}

// testImage checks what the commands of docs/image.md write. The VM bench boots it.
func testImage(t *testing.T, source, clone string) {
	page, work := markdown.Read(t, "docs/image.md"), t.TempDir()
	run(t, source, "build/release/amd64/bin/fleet-broker", "init", "--dir", work+"/broker", "--name", "broker.example.org")
	commands := strings.NewReplacer("/var/lib/fleet-broker", work+"/broker", "~/", work+"/").Replace(page.Next(t, "Build it"))
	makeKey, makeUKI, _ := strings.Cut(strings.TrimSpace(commands), "\n")
	run(t, work, "sh", "-ec", makeKey)
	// One driver spares dracut most of its work.
	build := func(dir, output string, vars ...string) (string, error) {
		_, err := try(dir, slices.Concat([]string{"sh", "-ec", makeUKI + ` "$@"`, "sh", "NIC_DRIVERS=r8169", "OUTPUT=" + work + "/" + output}, vars)...)
		return work + "/" + output + "/1", err
	}
	pair, err := build(source, "pair", "ENROL_MODE=pair")
	check(t, err)
	production, productionArgs := unpackUKI(t, pair+"/fleet.efi")
	provisioning, provisioningArgs := unpackUKI(t, pair+"/provision.efi")

	t.Run("the released packages give the same bytes", func(t *testing.T) {
		again, err := build(clone, "again", "ENROL_MODE=pair", "DEBS=dist", "FLEET_INITRAMFS_CACHE="+work+"/empty")
		check(t, err)
		run(t, "", "diff", "-r", pair, again)
		run(t, "", "grep", "^fleet-host", pair+"/root.packages")
		packaged := unpack(t, clone, "amd64", "fleet-host", "fleet-dracut")
		run(t, "", "cmp", packaged+"/usr/bin/fleet-host", provisioning+"/usr/bin/fleet-host")
		run(t, "", "cmp", packaged+"/usr/lib/fleet/noenrol/fleet-host", production+"/usr/bin/fleet-host")
	})

	t.Run("firmware", func(t *testing.T) {
		if got := run(t, production, "ls", "usr/lib/firmware"); got != "rtl_nic\n" {
			t.Errorf("for a Realtek card, the initramfs has the firmware %q", got)
		}
	})

	t.Run("security updates", func(t *testing.T) {
		run(t, source, "sh", "-ec", `grep trixie-security "$(packer/tree.sh builder packer/builder.packages)/etc/apt/sources.list"`)
	})

	t.Run("a dracut run of one's own", func(t *testing.T) {
		c := newServer(t, source, deb)
		c.run(deb.install)
		c.put("/etc/fleet", work+"/broker/ca.pem")
		// The container has no kernel.
		c.run(strings.TrimSpace(page.Next(t, "The initramfs")) + " --no-kernel --no-compress")
		c.run("for file in usr/bin/fleet-host etc/fleet/ca.pem; do lsinitrd --file $file initramfs.img | cmp - /$file; done")
		page.Finished(t)
	})

	t.Run("initramfs", func(t *testing.T) {
		holdsNoToolOrState(t, production)
		holdsNoToolOrState(t, provisioning)
		for _, arg := range []string{"rd.shell=0", "rd.emergency=reboot"} {
			if !slices.Contains(productionArgs, arg) || !slices.Contains(provisioningArgs, arg) {
				t.Errorf("no %s in %q or %q", arg, productionArgs, provisioningArgs)
			}
		}
	})

	t.Run("production cannot enrol", func(t *testing.T) {
		words := strings.Join(fingerprint.List()[:8], "\n")
		for tree, args := range map[string][]string{production: productionArgs, provisioning: provisioningArgs} {
			binary := read(tree + "/usr/bin/fleet-host")
			_, err := os.Stat(tree + "/etc/systemd/system/fleet-enrol.service")
			for what, has := range map[string]bool{
				"the word list": strings.Contains(binary, words), "the status route": strings.Contains(binary, "/enrol/status/"),
				"the gate": err == nil, "rd.fleet.enrol=1": slices.Contains(args, "rd.fleet.enrol=1"),
			} {
				if has != (tree == provisioning) {
					t.Errorf("%s has %s: %v", filepath.Base(tree), what, has)
				}
			}
		}
	})

	t.Run("size", func(t *testing.T) {
		const shellTools = 8.0e6 // tpm2-tools, openssl and its provider, curl, jq, dhclient, ip
		ours := len(run(t, "", "zstd", "-12", "--stdout", provisioning+"/usr/bin/fleet-host"))
		t.Logf("fleet-host adds %.2f MB to the compressed initramfs, %.0f%% of what the shell tools add", float64(ours)/1e6, 100*float64(ours)/shellTools)
		if ours > shellTools/2 {
			t.Error("that is more than half")
		}
	})

	t.Run("own root", func(t *testing.T) {
		tree := work + "/own"
		for _, file := range []string{"etc/machine-id", "etc/hostname", "etc/nvme/hostnqn", "etc/nvme/hostid", "etc/ssh/ssh_host_rsa_key"} {
			write(t, filepath.Join(tree, file), "of one host")
		}
		write(t, tree+"/usr/lib/systemd/systemd", "the site's own")
		vars := []string{"DEBS=dist", "ROOT_TREE=" + tree, "SPLASH=false"}
		if _, err := build(clone, "own-image", vars...); err == nil || !strings.Contains(err.Error(), "no user tss") {
			t.Errorf("with no user to renew as: %v", err)
		}
		write(t, tree+"/etc/passwd", "tss:x:802:802::/:/bin/false\n")
		if _, err := build(clone, "own-image", vars...); err == nil || !strings.Contains(err.Error(), "to fleet-link") {
			t.Errorf("with fleet-link's number taken: %v", err)
		}
		write(t, tree+"/etc/passwd", "tss:x:59:59::/:/bin/false\n")
		if _, err := build(clone, "pair", vars...); err == nil || !strings.Contains(err.Error(), "holds another root already") {
			t.Errorf("over a version that may be in use: %v", err)
		}
		run(t, "", "diff", "-r", pair, work+"/again/1")

		own, err := build(clone, "own-image", vars...)
		check(t, err)
		if read(tree+"/etc/machine-id") != "of one host" {
			t.Error("the build changed the site's tree")
		}
		if _, args := unpackUKI(t, own+"/fleet.efi"); slices.Contains(args, "splash") || !slices.Contains(productionArgs, "splash") {
			t.Errorf("splash: off gives %q, on gives %q", args, productionArgs)
		}
		for _, dir := range []string{own, pair} {
			root := t.TempDir() + "/root"
			run(t, "", "fsck.erofs", "--extract="+root, dir+"/root.img")
			holdsNoState(t, root)
			run(t, root, "stat", "etc/systemd/system/timers.target.wants/fleet-renew.timer",
				"usr/lib/NetworkManager/conf.d/50-fleet.conf", "usr/lib/systemd/network/00-fleet.network")
			if (read(root+"/usr/lib/systemd/systemd") == "the site's own") != (dir == own) {
				t.Errorf("%s has the wrong root", dir)
			}
		}
	})

	t.Run("bad variables", func(t *testing.T) {
		for bad, cause := range map[string]string{
			"BROKER_URL=http://broker":                "broker_url is",
			"TARGET=[2001:db8::1]:4420":               "target is",
			"ENROL_MODE=both":                         "single or pair",
			"IMAGE_VERSION=1 rd.shell=1":              "image_version is",
			"CA_CHAIN=" + work + "/db.key":            "not a PEM file of certificates",
			"SIGNING_CERT=" + work + "/broker/ca.pem": "is not the PEM certificate of",
			"DEBS=docs":                               "must hold one version",
			"NIC_DRIVERS=igc e1000f":                  "has no driver e1000f",
		} {
			if _, err := build(clone, "bad", "DEBS=dist", bad); err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("%s: %v", bad, err)
			}
		}
	})
}

// unpackUKI returns a folder with a UKI's initramfs, and its kernel arguments.
func unpackUKI(t *testing.T, uki string) (string, []string) {
	file, err := pe.Open(uki)
	check(t, err)
	defer file.Close()
	section := func(name string) []byte {
		data, err := file.Section(name).Data()
		check(t, err)
		return data[:file.Section(name).VirtualSize]
	}
	// dracut's compressed archive, then the site's plain one, which begins with etc.
	initrd := section(".initrd")
	second := bytes.LastIndex(initrd, []byte("etc\x00")) - 110
	tree := filepath.Join(t.TempDir(), filepath.Base(uki))
	write(t, tree+".1", string(bytes.TrimRight(initrd[:second], "\x00")))
	write(t, tree+".2", string(initrd[second:]))
	run(t, "", "sh", "-ec", `mkdir "$0"; cd "$0"; zstd -dc <"$0.1" | cpio -id --quiet; cpio -idu --quiet <"$0.2"`, tree)
	return tree, strings.Fields(string(section(".cmdline")))
}

func walk(t *testing.T, tree string, visit func(path string, size int64)) {
	files := 0
	check(t, filepath.Walk(tree, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			files++
			visit(strings.TrimPrefix(path, tree), info.Size())
		}
		return err
	}))
	if files < 100 {
		t.Fatalf("%s has only %d files", tree, files)
	}
}

func holdsNoState(t *testing.T, tree string) {
	state := regexp.MustCompile(`/(etc/hostname|etc/resolv.conf|machine-id|nvme/hostnqn|nvme/hostid|random-seed|ssh_host_.*|.*\.key)$`)
	walk(t, tree, func(path string, size int64) {
		if size > 0 && (state.MatchString(path) || strings.HasPrefix(path, "/etc/") && strings.Contains(read(tree+path), "PRIVATE KEY")) {
			t.Errorf("%s holds %s", filepath.Base(tree), path)
		}
	})
}

func holdsNoToolOrState(t *testing.T, tree string) {
	holdsNoState(t, tree)
	tool := regexp.MustCompile(`/(tpm2|tpm2_[a-z]+|openssl|curl|wget|sulogin|a?getty|login|debug-shell.service|systemd-debug-generator)$`)
	unused := regexp.MustCompile(`/(liblz4|libnss_hesiod)\.so`) // dracut's own, which nothing loads
	walk(t, tree, func(path string, _ int64) {
		if tool.MatchString(path) {
			t.Errorf("%s holds %s", filepath.Base(tree), path)
		}
		// dracut is silent about a library that it did not add.
		if file, err := elf.Open(tree + path); err == nil {
			defer file.Close()
			libraries, _ := file.ImportedLibraries()
			for _, library := range libraries {
				_, plain := os.Lstat(tree + "/usr/lib/x86_64-linux-gnu/" + library)
				if _, private := os.Lstat(tree + "/usr/lib/x86_64-linux-gnu/systemd/" + library); plain != nil && private != nil && !unused.MatchString(path) {
					t.Errorf("%s needs %s", path, library)
				}
			}
		}
	})
}
