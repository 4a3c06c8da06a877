//go:build vm

package vm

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
)

// makeUKI runs `make uki` as a site does, and returns the folder of the images.
func makeUKI(site *Site, output string, vars ...string) (string, error) {
	_, err := outside(append([]string{"make", "--old-file=build-host", "uki", "BIN=" + Bin(""), "OUTPUT=" + site.path(output),
		"BROKER_URL=" + BrokerURL, "CA_CHAIN=" + site.CA, "SIGNING_KEY=" + site.path("db.key"), "SIGNING_CERT=" + firmwareCert,
		"BUILD_TIME=1780000000"}, vars...)...)
	return site.path(output + "/1"), err
}

// Nothing boots here: these are the checks of what `make uki` writes.
func TestImage(t *testing.T) {
	site := NewSite(t, Options{BuiltinCA: true})
	pair, err := makeUKI(site, "pair", "ENROL_MODE=pair")
	check(t, err)
	production, productionArgs := unpack(t, site, pair+"/fleet.efi")
	provisioning, provisioningArgs := unpack(t, site, pair+"/provision.efi")

	t.Run("reproducible", func(t *testing.T) {
		again, err := makeUKI(site, "again", "ENROL_MODE=pair", "FLEET_INITRAMFS_CACHE="+site.path("empty"))
		check(t, err)
		site.Run("diff", "-r", pair, again)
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
			binary := read(t, tree+"/usr/bin/fleet-host")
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
		ours := len(site.Run("zstd", "-12", "--stdout", provisioning+"/usr/bin/fleet-host"))
		t.Logf("fleet-host adds %.2f MB to the compressed initramfs, %.0f%% of what the shell tools add", float64(ours)/1e6, 100*float64(ours)/shellTools)
		if ours > shellTools/2 {
			t.Error("that is more than half")
		}
	})

	t.Run("own root", func(t *testing.T) {
		tree := site.path("own")
		for _, file := range []string{"etc/machine-id", "etc/hostname", "etc/nvme/hostnqn", "etc/nvme/hostid", "etc/ssh/ssh_host_rsa_key"} {
			write(t, filepath.Join(tree, file), "of one host")
		}
		check(t, os.Chmod(write(t, tree+"/usr/lib/systemd/systemd", "the site's own"), 0o755))
		own, err := makeUKI(site, "own-image", "ROOT_TREE="+tree, "SPLASH=false")
		check(t, err)
		if read(t, tree+"/etc/machine-id") != "of one host" {
			t.Error("the build changed the site's tree")
		}
		if _, args := unpack(t, site, own+"/fleet.efi"); slices.Contains(args, "splash") || !slices.Contains(productionArgs, "splash") {
			t.Errorf("splash: off gives %q, on gives %q", args, productionArgs)
		}
		for _, dir := range []string{own, pair} {
			root := site.path("root-" + filepath.Base(filepath.Dir(dir)))
			site.Run("fsck.erofs", "--extract="+root, dir+"/root.img")
			holdsNoState(t, root)
			_, err := os.Lstat(root + "/etc/systemd/system/timers.target.wants/fleet-renew.timer")
			check(t, err)
			if (read(t, root+"/usr/lib/systemd/systemd") == "the site's own") != (dir == own) {
				t.Errorf("%s has the wrong root", dir)
			}
		}
	})

	t.Run("bad variables", func(t *testing.T) {
		for bad, cause := range map[string]string{
			"BROKER_URL=http://broker":        "broker_url is",
			"ENROL_MODE=both":                 "single or pair",
			"IMAGE_VERSION=1 rd.shell=1":      "image_version is",
			"CA_CHAIN=" + site.path("db.key"): "not a PEM file of certificates",
			"SIGNING_CERT=" + site.CA:         "is not the PEM certificate of",
		} {
			if _, err := makeUKI(site, "bad", bad); err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("%s: %v", bad, err)
			}
		}
	})
}

// unpack returns a folder with a UKI's initramfs, and its kernel arguments.
func unpack(t *testing.T, site *Site, uki string) (string, []string) {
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
	tree := site.path(strings.ReplaceAll(strings.TrimPrefix(uki, site.Dir+"/"), "/", "-"))
	write(t, tree+".1", string(bytes.TrimRight(initrd[:second], "\x00")))
	write(t, tree+".2", string(initrd[second:]))
	site.Run("sh", "-ec", `mkdir "$0"; cd "$0"; zstd -dc <"$0.1" | cpio -id --quiet; cpio -idu --quiet <"$0.2"`, tree)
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
		if size > 0 && (state.MatchString(path) || strings.HasPrefix(path, "/etc/") && strings.Contains(read(t, tree+path), "PRIVATE KEY")) {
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
