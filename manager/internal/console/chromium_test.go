//go:build realparts

package console

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/webauthn"
	"github.com/chromedp/chromedp"

	"fleetidentity/manager/internal/store/storetest"
	"fleetidentity/simtest/must"
)

const patience = time.Minute

type step = chromedp.Action[chromedp.Void]

// A browser is headless Chromium. Any script error or CSP violation fails its test.
type browser struct {
	t             *testing.T
	ctx           context.Context
	url           string
	authenticator webauthn.AuthenticatorID
}

// newBrowser finds only the rig's name, at loopback, and trusts the rig's certificate.
func newBrowser(r *rig) *browser {
	t := r.t
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(must.Get(exec.LookPath("chromium"))), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP "+r.origin.Hostname()+" 127.0.0.1, MAP * ~NOTFOUND"))
	if cert := r.server.Certificate(); cert != nil {
		key := sha256.Sum256(cert.RawSubjectPublicKeyInfo)
		options = append(options, chromedp.Flag("ignore-certificate-errors-spki-list", base64.StdEncoding.EncodeToString(key[:])))
	}
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	b, messages, done := &browser{t: t, ctx: ctx, url: r.URL}, chromedp.Console(ctx), make(chan struct{})
	t.Cleanup(func() {
		closeTab()
		stop()
		<-done
	})
	go func() {
		defer close(done)
		for m, err := range messages {
			// The test asks for refusals, and Chromium logs each one's status.
			refusal := m.Source == "network" && !strings.Contains(m.URL, "/static/")
			if err == nil && !refusal && m.Type != "debug" {
				t.Errorf("the browser logged: %s (%s)", m, m.URL)
			}
		}
	}()
	must.Get(chromedp.Call(ctx, webauthn.Enable, webauthn.EnableParams{}))
	must.Get(chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true}))
	b.do(desktop)
	b.newAuthenticator()
	return b
}

// newAuthenticator stands for picking up another device.
func (b *browser) newAuthenticator() {
	if b.authenticator != "" {
		must.Get(chromedp.Call(b.ctx, webauthn.RemoveVirtualAuthenticator, webauthn.RemoveVirtualAuthenticatorParams{AuthenticatorID: b.authenticator}))
	}
	b.authenticator = must.Get(chromedp.Call(b.ctx, webauthn.AddVirtualAuthenticator, webauthn.AddVirtualAuthenticatorParams{Options: &webauthn.VirtualAuthenticatorOptions{
		Protocol: webauthn.AuthenticatorProtocolCtap2, Transport: webauthn.AuthenticatorTransportInternal,
		HasResidentKey: true, HasUserVerification: true, IsUserVerified: true, AutomaticPresenceSimulation: true,
	}})).AuthenticatorID
}

func (b *browser) do(steps ...step) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	if err := chromedp.Do(ctx, steps...); err != nil {
		b.t.Fatalf("%v, on this page:\n%s", err, b.eval("document.body.innerText"))
	}
}

// eval returns "" while a page is being replaced.
func (b *browser) eval(expression string) string {
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	value, _ := chromedp.Run(ctx, chromedp.Evaluate[string]("String("+expression+")"))
	return value
}

func (b *browser) await(condition string) {
	b.t.Helper()
	for end := time.Now().Add(patience); b.eval(`document.readyState == "complete" && `+condition) != "true"; time.Sleep(30 * time.Millisecond) {
		if time.Now().After(end) {
			b.t.Fatalf("%s never held on this page:\n%s", condition, b.eval("document.body.innerText"))
		}
	}
}

func (b *browser) sees(text string) {
	b.t.Helper()
	b.await(fmt.Sprintf("document.body.innerText.includes(%q)", text))
}

func (b *browser) open(path, text string) {
	b.t.Helper()
	b.do(chromedp.Navigate(b.url + path))
	b.sees(text)
}

// submit takes steps that lead to another page, and waits for text on that one.
func (b *browser) submit(text string, steps ...step) {
	b.t.Helper()
	b.eval("window.left = true")
	b.do(steps...)
	b.await("!window.left")
	b.sees(text)
}

func click(selector string) step      { return chromedp.Click(chromedp.CSS(selector)) }
func fill(selector, text string) step { return chromedp.SendKeys(chromedp.CSS(selector), text) }
func press(keys string) step          { return chromedp.KeyEvent(keys) }

var (
	desktop = chromedp.EmulateViewport(1280, 800)
	phone   = chromedp.EmulateViewport(390, 780, chromedp.EmulateScale(2))
)

// faults lists what is wrong with a page's layout and labels.
const faults = `[
	document.documentElement.scrollWidth > innerWidth ? "it scrolls sideways" : "",
	document.querySelectorAll("h1").length != 1 ? "it needs one heading" : "",
	...[...document.querySelectorAll("input:not([type=hidden]), select")].filter(e => !e.labels.length && !e.ariaLabel).map(e => e.name + " has no label"),
].filter(Boolean)`

// look checks the page at both widths. If $FLEET_SCREENSHOTS names a folder, it saves pictures there.
func (b *browser) look(name string) {
	b.t.Helper()
	for _, screen := range []struct {
		name string
		size step
	}{{"phone", phone}, {"desktop", desktop}} {
		b.do(screen.size)
		if found := b.eval(faults); found != "" {
			b.t.Errorf("%s on a %s: %s", name, screen.name, found)
		}
		if dir := os.Getenv("FLEET_SCREENSHOTS"); dir != "" {
			png := must.Get(chromedp.Run(b.ctx, chromedp.FullScreenshot(100)))
			storetest.Must(b.t, os.WriteFile(filepath.Join(dir, name+"-"+screen.name+".png"), png, 0o644))
		}
	}
}

func (b *browser) prefer(colorScheme string) {
	must.Get(chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: colorScheme}},
	}))
}
