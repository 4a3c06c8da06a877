//go:build release

package release

import (
	"crypto/sha256"
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"fleetidentity/simtest/must"
)

var packages = []string{"fleet-host", "fleet-dracut", "fleet-broker", "fleet-manager", "fleetctl"}

var arches = map[string]struct {
	rpm     string
	machine elf.Machine
}{"amd64": {"x86_64", elf.EM_X86_64}, "arm64": {"aarch64", elf.EM_AARCH64}}

// built returns the one file in a checkout's dist that matches the pattern.
func built(t *testing.T, source, pattern string) string {
	t.Helper()
	names, err := fs.Glob(os.DirFS(source), "dist/"+pattern)
	if err != nil || len(names) != 1 {
		t.Fatalf("want one %s, have %v", pattern, names)
	}
	return filepath.Join(source, names[0])
}

func unpack(t *testing.T, source, arch string, names ...string) string {
	root := t.TempDir()
	for _, name := range names {
		run(t, "", "dpkg-deb", "--extract", built(t, source, name+"_*_"+arch+".deb"), root)
	}
	return root
}

// manifest describes each file and link below root: its mode, and its hash or target.
func manifest(t *testing.T, root string) map[string]string {
	files := map[string]string{}
	check(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() {
			return err
		}
		name := strings.TrimPrefix(path, root)
		if target, err := os.Readlink(path); err == nil {
			files[name] = "-> " + target
			return nil
		}
		data, err := os.ReadFile(path)
		files[name] = fmt.Sprintf("%v %x", info.Mode(), sha256.Sum256(data))
		return err
	}))
	if len(files) == 0 {
		t.Fatalf("%s is empty", root)
	}
	return files
}

func same(t *testing.T, what string, want, got map[string]string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s differ:\n%s", what, diff)
	}
}

func testSameBytes(t *testing.T, source, clone string) {
	for _, name := range packages {
		for _, pattern := range []string{name + "_*_" + runtime.GOARCH + ".deb", name + "-*." + arches[runtime.GOARCH].rpm + ".rpm"} {
			run(t, "", "cmp", built(t, source, pattern), built(t, clone, pattern))
		}
	}
}

func testContents(t *testing.T, source string) {
	for arch, want := range arches {
		binaries := 0
		for _, name := range packages {
			root, rpm := unpack(t, source, arch, name), built(t, source, name+"-*."+want.rpm+".rpm")
			files, notices := manifest(t, root), read(root+"/usr/share/doc/"+name+"/copyright")
			same(t, name+"'s .deb and .rpm", files, rpmManifest(t, rpm))
			if got := run(t, "", "rpm", "--query", "--package", rpm, "--queryformat", "%{NAME} %{ARCH}"); got != name+" "+want.rpm {
				t.Errorf("%s is %s", rpm, got)
			}
			for folder := range strings.FieldsSeq(run(t, "", "sh", "-c", `rpm -qplv "$0" | awk '/^d/ { print $NF }'`, rpm)) {
				if !strings.Contains(folder, "fleet") && !strings.Contains(folder, "dot1x") {
					t.Errorf("%s owns %s, and would conflict with a distribution that gives it another mode", rpm, folder)
				}
			}
			for file, description := range files {
				if !strings.HasPrefix(file, "/usr/") {
					t.Errorf("%s owns the file %s, which a purge would delete", name, file)
				}
				binary, err := elf.Open(root + file)
				if err != nil || strings.HasPrefix(description, "->") {
					continue
				}
				dynamic := slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
				if binaries++; binary.Machine != want.machine || dynamic {
					t.Errorf("%s for %s is %v, dynamic %v", file, arch, binary.Machine, dynamic)
				}
				binary.Close()
				for _, module := range must.Get(buildinfo.ReadFile(root + file)).Deps {
					if !regexp.MustCompile(regexp.QuoteMeta(module.Path+"@"+module.Version) + `\s+[^=\s]`).MatchString(notices) {
						t.Errorf("%s lacks the licence of %s", name, module.Path)
					}
				}
			}
		}
		if binaries != 7 {
			t.Errorf("the %s packages hold %d binaries, want 7", arch, binaries)
		}
	}
}

// rpmManifest is manifest for the files that rpm installs from a package.
func rpmManifest(t *testing.T, rpm string) map[string]string {
	root := t.TempDir()
	run(t, "", "rpm", "--root", root, "--dbpath", "/rpmdb", "--install", "--nodeps", "--noscripts", "--ignorearch", rpm)
	run(t, "", "rpm", "--root", root, "--dbpath", "/rpmdb", "--verify", "--all", "--nodeps", "--noscripts")
	check(t, os.RemoveAll(filepath.Join(root, "rpmdb")))
	return manifest(t, root)
}

func testMakeInstall(t *testing.T, source string) {
	usr, local := t.TempDir(), t.TempDir()
	run(t, source, "make", "install", "DESTDIR="+usr)
	same(t, "the packages' files and those of make install", manifest(t, unpack(t, source, runtime.GOARCH, packages...)), manifest(t, usr))

	if said := run(t, source, "make", "install", "DESTDIR="+local, "PREFIX=/usr/local"); !strings.Contains(said, "dracut module was left out") {
		t.Errorf("make install is silent about the dracut module:\n%s", said)
	}
	command := regexp.MustCompile(`(?m)^Exec\w+=-?(/\S*fleet\S*)`)
	for name := range manifest(t, local) {
		if !strings.HasPrefix(name, "/usr/local/") {
			t.Errorf("%s is outside PREFIX", name)
		}
		if !strings.HasSuffix(name, ".service") {
			continue
		}
		unit, err := os.ReadFile(local + name)
		check(t, err)
		for _, match := range command.FindAllSubmatch(unit, -1) {
			if _, err := os.Stat(local + string(match[1])); err != nil {
				t.Errorf("%s runs %s, which was not installed", name, match[1])
			}
		}
	}
}
