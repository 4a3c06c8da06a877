//go:build vm

package vm

import (
	"crypto/x509"
	"fmt"
	"image"
	"image/png"
	"strings"
	"testing"
	"time"

	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

// The whole ceremony, with the image that a site gets by default.
func TestEnrol(t *testing.T) {
	site := NewSite(t, Options{})
	site.Host.Boot(site.Image("1", Vars{"nic_drivers": ""}))
	words := site.Host.Words()
	site.Logf("the host shows %v", words)
	look := func() image.Image { return readScreen(t, site.Host.Screenshot("splash")) }
	Eventually(t, "six words on the screen", func() bool { return wordsOnScreen(look()) == 6 })
	if !blocksOnScreen(look()) {
		t.Error("the screen garbles the serial number")
	}
	Eventually(t, "the switch port in the queue", func() bool { return strings.Contains(site.Ctl("pending", "--json"), "desk7") })

	site.Ctl(append([]string{"approve", "--name", "desk-7"}, words...)...)
	site.Host.AwaitReboot()

	host := site.Record("desk-7")
	if issuer := holdsCertificateOf(t, site, host).Issuer.CommonName; issuer != "Bench Intermediate CA" {
		t.Errorf("issued by %q, not by step-ca", issuer)
	}
	if host.Attestation.Proof != protocol.ProofVendor {
		t.Errorf("attestation: %+v", host.Attestation)
	}
	if c := host.Context; c.MAC != MAC || c.Serial != Serial || c.Switch != "floor-2" || c.Port != "desk7" {
		t.Errorf("context: %+v", c)
	}
}

// holdsCertificateOf checks that the TPM has the broker's newest certificate for
// host, and that it is good now.
func holdsCertificateOf(t *testing.T, site *Site, host protocol.Host) *x509.Certificate {
	t.Helper()
	cert := site.Host.Certificate()
	bundle, err := trust.Load(site.CA)
	check(t, err)
	_, err = bundle.Verify(cert, x509.ExtKeyUsageClientAuth, time.Now())
	check(t, err)
	if trust.HostID(cert) != host.ID || trust.Serial(cert) != host.Serial || cert.Subject.CommonName != host.Name {
		t.Fatalf("the TPM holds %s of %s (%s); the broker has %+v", trust.Serial(cert), trust.HostID(cert), cert.Subject, host)
	}
	return cert
}

func readScreen(t *testing.T, path string) image.Image {
	screen, err := png.Decode(strings.NewReader(read(t, path)))
	check(t, err)
	return screen
}

// blocksOnScreen reports whether the bottom line has a solid bar, which no letter is.
func blocksOnScreen(screen image.Image) bool {
	const width, height = 48, 12
	for x := range 1280 - width {
		lit := 0
		for i := range width * height {
			if r, _, _, _ := screen.At(x+i%width, 742+i/width).RGBA(); r > 0x6000 {
				lit++
			}
		}
		if lit > width*height*9/10 {
			return true
		}
	}
	return false
}

// wordsOnScreen counts the theme's cards that have large white text on them.
func wordsOnScreen(screen image.Image) (words int) {
	const width, height = 360, 140
	for card := range 6 {
		white := 0
		for i := range width * height {
			if r, _, _, _ := screen.At(76+card%3*384+i%width, 236+card/3*164+i/width).RGBA(); r > 0xe000 {
				white++
			}
		}
		if white > 800 && white < width*height/3 {
			words++
		}
	}
	return words
}

func TestAlteredUKI(t *testing.T) {
	site := NewSite(t, Options{BuiltinCA: true})
	image := site.Image("1", nil)
	uki := read(t, image.Dir+"/fleet.efi")
	image.UKI = "altered.efi"
	write(t, image.Dir+"/altered.efi", strings.Replace(uki, "rd.shell=0", "rd.shell=1", 1))

	site.Host.Boot(image)
	site.Host.Expect("downloaded successfully")
	site.Host.Expect("Access Denied")
}

// The provisioning UKI enrols, here with a wild clock; the production UKI cannot,
// but renews an expired certificate with a dead clock and boots.
func TestPairAndClocks(t *testing.T) {
	site := NewSite(t, Options{Switch: true})
	host := site.Host
	// The firmware takes its clock's year to be from 1998 to 2097, and systemd corrects a
	// wild one by itself. This argument gets past both.
	pairAt := func(year int) Image {
		clock := time.Date(year, 6, 1, 0, 0, 0, 0, time.UTC).UnixMicro()
		return site.Build(fmt.Sprint(year), Vars{"enrol_mode": "pair", "kernel_args": fmt.Sprint("loglevel=7 systemd.clock_usec=", clock)})
	}
	production, provisioning := pairAt(1970), pairAt(2099)
	provisioning.UKI = "provision.efi"

	host.Boot(production)
	host.Expect("not enrolled.*an image that can enrol")
	if pending := site.Ctl("pending", "--json"); strings.Contains(pending, "enrol_id") {
		t.Fatalf("the production image asked to enrol: %s", pending)
	}

	site.StartBroker("--cert-lifetime", "20s")
	host.Boot(provisioning)
	host.Expect("Set system clock to .*2099")
	first := site.Approve(host.Process, "desk-7")
	host.AwaitReboot()
	holdsCertificateOf(t, site, first)

	site.StartBroker()
	site.Switch.Export(production)
	time.Sleep(time.Until(first.NotAfter))
	host.Boot(production)
	host.Expect("Set system clock to .*1970")
	// 802.1X checks the server's dates, so a root shows that the clock was mended. It
	// cannot be read there: the root's systemd obeys the argument again.
	host.Up()
	renewed := site.Record("desk-7")
	if renewed.ID != first.ID || renewed.Key != first.Key || renewed.Serial == first.Serial {
		t.Errorf("was %+v\nis %+v", first, renewed)
	}
	holdsCertificateOf(t, site, renewed)
}
