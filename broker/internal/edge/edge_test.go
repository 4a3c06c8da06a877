package edge

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"fleetidentity/broker/internal/attest"
	"fleetidentity/broker/internal/issuer"
	"fleetidentity/broker/internal/registry"
	"fleetidentity/broker/internal/statedir"
	"fleetidentity/internal/protocol"
	"fleetidentity/simtest/must"
)

func TestChallengesAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newChallenges()
		first, second := c.next(), c.next()
		time.Sleep(challengeLifetime)
		if c.check(first) == 0 || c.check(second) <= c.check(first) || newChallenges().check(first) != 0 {
			t.Error("challenges must rise, and belong to one process")
		}
		time.Sleep(time.Second)
		if c.check(second) != 0 {
			t.Error("a stale challenge passed")
		}
	})
}

func TestLimiterRefillsAndForgets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(3, time.Second)
		allowed := func() (n int) {
			for l.allow("a") {
				n++
			}
			return n
		}
		burst := allowed()
		time.Sleep(2 * time.Second)
		refill := allowed()
		time.Sleep(time.Hour)
		if l.allow("b"); burst != 3 || refill != 2 || len(l.full) != 1 {
			t.Errorf("burst %d, refill %d, %d keys", burst, refill, len(l.full))
		}
	})
}

// fixture is an edge with one enrolled key.
type fixture struct {
	http.Handler
	reg *registry.Registry
	key *ecdsa.PrivateKey
	csr []byte
}

func newFixture(t testing.TB, queue int) fixture {
	dir, key := t.TempDir(), issuer.NewKey()
	must.Get(statedir.Init(dir, []string{"localhost"}, time.Now()))
	reg := must.Get(registry.Open(registry.Options{
		Dir: dir, CAs: must.Get(issuer.Load(dir)), Verifier: &attest.Verifier{}, Now: time.Now, Log: slog.New(slog.DiscardHandler), Queue: queue,
	}))
	t.Cleanup(func() { reg.Close() })
	csr := issuer.NewCSR(key)
	answer := must.Get(reg.Request(registry.Caller{CSR: csr}, &protocol.EnrolRequest{}, func() bool { return true }))
	must.Get(reg.Approve(t.Context(), registry.Actor{Name: "admin"}, answer.EnrolID, protocol.Approval{Words: answer.Fingerprint}))
	signer := &tls.Certificate{Certificate: [][]byte{nil}, PrivateKey: issuer.NewKey()}
	return fixture{New(reg, nil, func() *tls.Certificate { return signer }), reg, key, csr.Raw}
}

func TestWaitingPollsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 1)
		id := must.Get(f.reg.Request(registry.Caller{CSR: issuer.NewCSR(issuer.NewKey())}, &protocol.EnrolRequest{}, func() bool { return true })).EnrolID
		poll := func(wait string) int {
			w := httptest.NewRecorder()
			f.ServeHTTP(w, httptest.NewRequest(http.MethodGet, protocol.RouteStatus+id+"?wait="+wait, nil))
			return w.Code
		}
		for range 1 + maxPolls {
			go poll("9999")
		}
		synctest.Wait()
		if waiting, quick := poll("1"), poll("0"); waiting != http.StatusTooManyRequests || quick != http.StatusOK {
			t.Errorf("past the limit: %d with wait, %d without", waiting, quick)
		}
		time.Sleep(protocol.MaxWait + time.Second)
		if code := poll("1"); code != http.StatusOK {
			t.Errorf("after the others left: %d", code)
		}
	})
}

// fuzz sends a body unsigned, then signed with a fresh challenge in place of the word CHALLENGE.
func (f fixture) fuzz(t *testing.T, route string, body []byte) {
	send := func(route string, body []byte, key *ecdsa.PrivateKey) (refusal protocol.Error) {
		r, w := httptest.NewRequest(http.MethodPost, route, bytes.NewReader(body)), httptest.NewRecorder()
		if key != nil {
			r.Header.Set(protocol.HeaderSignature, base64.StdEncoding.EncodeToString(must.Get(ecdsa.SignASN1(rand.Reader, key, protocol.RequestDigest(route, body)))))
		}
		f.ServeHTTP(w, r)
		if err := json.Unmarshal(w.Body.Bytes(), &refusal); err != nil || w.Code >= 500 || (w.Code != http.StatusOK) != (refusal.Code != "") ||
			strings.ContainsAny(refusal.Message, "\x1b\n\r") || (key == nil && route == protocol.RouteRenew && w.Code == http.StatusOK) {
			t.Fatalf("status %d: %s", w.Code, w.Body)
		}
		return refusal
	}
	send(route, body, nil)
	challenge := base64.StdEncoding.EncodeToString(send(protocol.RouteRenew, []byte("{}"), nil).Challenge)
	send(route, bytes.Replace(body, []byte("CHALLENGE"), []byte(challenge), 1), f.key)
	if n := f.reg.Counts().States[protocol.StateActive]; n != 1 {
		t.Fatalf("%d hosts, and one approval", n)
	}
}

const evidence = `"evidence":{"key_public":"ACMACwAEADIAAAAQABAAAwAQ","ek_public":"AAEACwADALIAAAAGAIAAQwAQ","ek_cert":"MAA=","ek_chain":["MAA="],"secret":"AA=="}`

func FuzzRequest(f *testing.F) {
	fix := newFixture(f, 0)
	for _, der := range [][]byte{fix.csr, issuer.NewCSR(issuer.NewKey()).Raw} {
		csr := must.Get(json.Marshal(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}))))
		f.Add([]byte(`{"csr":` + string(csr) + `,"context":{"mac":"02:00"}}`))
		f.Add([]byte(`{"csr":` + string(csr) + `,"challenge":"CHALLENGE",` + evidence + `,"order":{"id":"a","old_key":"MAA=","signature":"MAA="}}`))
	}
	f.Fuzz(func(t *testing.T, body []byte) { fix.fuzz(t, protocol.RouteRequest, body) })
}

func FuzzCheckIn(f *testing.F) {
	fix := newFixture(f, 0)
	csr := string(must.Get(json.Marshal(fix.csr)))
	f.Add([]byte(`{` + evidence + `}`))
	f.Add([]byte(`{"csr":` + csr + `,"challenge":"CHALLENGE","force":true,"certificate":"MAA=","capabilities":["rotate"],"trusts":["a"],` +
		`"alert":{"code":"a","message":"b"},"rotation":{"id":"a","csr":` + csr + `,` + evidence + `}}`))
	f.Fuzz(func(t *testing.T, body []byte) { fix.fuzz(t, protocol.RouteRenew, body) })
}
