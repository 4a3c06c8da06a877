//go:build !noenrol

package identity_test

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/host/internal/client"
	"fleetidentity/host/internal/identity"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
	"fleetidentity/simtest/must"
)

// message is one exchange as a proxy that ends TLS sees it.
type message struct {
	req           *http.Request
	resp          *http.Response
	asked, answer []byte
}

// proxy lets edit change each answer to a path under route, other than a Hello's.
func (r *rig) proxy(route string, edit func(*message)) {
	r.network = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		m := &message{req: req}
		if req.Body != nil {
			m.asked = must.Get(io.ReadAll(req.Body))
			req.Body = io.NopCloser(bytes.NewReader(m.asked))
		}
		var err error
		if m.resp, err = next.RoundTrip(req); err != nil {
			return nil, err
		}
		m.answer = must.Get(io.ReadAll(m.resp.Body))
		if strings.HasPrefix(req.URL.Path, route) && (req.Method == http.MethodGet || req.Header.Get(protocol.HeaderSignature) != "") {
			edit(m)
		}
		m.resp.Body = io.NopCloser(bytes.NewReader(m.answer))
		return m.resp, nil
	}
}

// issue has the fleet's own CA sign anything.
func (r *rig) issue(key any, usage x509.ExtKeyUsage, uri string, from time.Time) []byte {
	folder := filepath.Join(r.broker.Dir, "ca", "1")
	ca := must.Get(tls.LoadX509KeyPair(filepath.Join(folder, "chain.pem"), filepath.Join(folder, "key.pem")))
	template := &x509.Certificate{
		NotBefore: from, NotAfter: from.Add(30 * day), ExtKeyUsage: []x509.ExtKeyUsage{usage}, URIs: []*url.URL{must.Get(url.Parse(uri))},
	}
	return must.Get(x509.CreateCertificate(rand.Reader, template, ca.Leaf, key, ca.PrivateKey))
}

// sign replaces the signature of an answer with one by a new certificate of the fleet's CA.
func (r *rig) sign(m *message, usage x509.ExtKeyUsage, uri string, from time.Time) {
	key := must.Get(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	stamp := from.Add(time.Minute).UTC().Format(time.RFC3339)
	signature := must.Get(ecdsa.SignASN1(rand.Reader, key, protocol.AnswerDigest(m.asked, stamp, m.answer)))
	m.resp.Header.Set(protocol.HeaderTime, stamp)
	m.resp.Header.Set(protocol.HeaderSigner, base64.StdEncoding.EncodeToString(r.issue(key.Public(), usage, uri, from)))
	m.resp.Header.Set(protocol.HeaderSignature, base64.StdEncoding.EncodeToString(signature))
}

func TestForgedAnswersChangeNothing(t *testing.T) {
	r := enrolled(t)
	start := time.Now()
	var recorded message
	r.act(protocol.ActRotate)
	r.proxy(protocol.RouteRenew, func(m *message) { recorded = *m })
	r.sync(identity.Goal{LinkInUse: true})
	r.network = nil
	r.sync(timer)
	r.broker.Advance(45 * day)
	r.sync(timer)
	now := r.broker.Now()
	r.floor = now.Add(-day) // the image was built after the first certificates expired

	order := func(m *message) {
		m.answer = must.Get(json.Marshal(protocol.CheckInAnswer{HostID: r.hostID, Reenrol: &protocol.Order{ID: "forged"}}))
	}
	for name, edit := range map[string]func(*message){
		"replayed":     func(m *message) { m.resp.Header, m.answer = recorded.resp.Header, recorded.answer },
		"altered":      order,
		"another time": func(m *message) { m.resp.Header.Set(protocol.HeaderTime, now.Add(day).UTC().Format(time.RFC3339)) },
		"unsigned":     func(m *message) { order(m); m.resp.Header = http.Header{} },
		"unsigned refusal": func(m *message) {
			m.resp.StatusCode, m.resp.Header, m.answer = 403, http.Header{}, []byte(`{"code":"key_retired","message":"\u001b[2J"}`)
		},
		"signed by the proxy":      func(m *message) { order(m); r.sign(m, x509.ExtKeyUsageServerAuth, "urn:proxy", now) },
		"signed by a host":         func(m *message) { order(m); r.sign(m, x509.ExtKeyUsageClientAuth, trust.BrokerURI, now) },
		"signed by an expired key": func(m *message) { order(m); r.sign(m, x509.ExtKeyUsageServerAuth, trust.BrokerURI, start) },
	} {
		r.proxy(protocol.RouteRenew, edit)
		r.chip.Log, r.signed = nil, time.Time{}
		_, err := r.try(timer)
		if !errors.Is(err, client.ErrUntrusted) || protocol.CodeOf(err) != "" || strings.Contains(err.Error(), "\x1b") || r.chip.Changes() > 0 || !r.signed.IsZero() {
			t.Errorf("%s: %q, %d changes, clock set to %v", name, err, r.chip.Changes(), r.signed)
		}
	}

	// The status line is outside the signature.
	r.act(protocol.ActRevoke)
	r.proxy(protocol.RouteRenew, func(m *message) { m.resp.StatusCode = http.StatusOK })
	r.fails(timer, protocol.CodeRevoked)
}

func TestRecordedCheckInIsOfNoUse(t *testing.T) {
	r := enrolled(t)
	var m message
	r.proxy(protocol.RouteRenew, func(seen *message) { m = *seen })
	r.sync(identity.Goal{Force: true})
	for body, want := range map[string]protocol.Code{
		string(m.asked): protocol.CodeChallenge,
		strings.Replace(string(m.asked), `"force":true`, `"force":false`, 1): protocol.CodeBadSignature,
	} {
		_, _, err := brokertest.Do(r.broker.Public, http.MethodPost, r.broker.URL+protocol.RouteRenew, m.req.Header, []byte(body), nil)
		equal(t, "refusal", protocol.CodeOf(err), want)
	}
	r.healthy()
}

func TestBadCertificateIsNotWrittenEvenFromTheBroker(t *testing.T) {
	r := enrolled(t)
	key, own, now := r.healthy().Key.Public(), trust.HostURIPrefix+r.hostID, time.Now()
	stranger := rigOn(t, r.chip, brokertest.Options{})
	for name, der := range map[string][]byte{
		"malformed":    []byte("certificate"),
		"another key":  r.broker.Enrol("other").Cert,
		"another host": r.issue(key, x509.ExtKeyUsageClientAuth, trust.HostURIPrefix+strings.Repeat("0", 32), now),
		"a server's":   r.issue(key, x509.ExtKeyUsageServerAuth, own, now),
		"another CA":   stranger.issue(key, x509.ExtKeyUsageClientAuth, own, now),
	} {
		r.proxy(protocol.RouteRenew, func(m *message) {
			m.answer = must.Get(json.Marshal(protocol.CheckInAnswer{Certificate: der}))
			r.sign(m, x509.ExtKeyUsageServerAuth, trust.BrokerURI, now)
		})
		r.chip.Log = nil
		if _, err := r.try(timer); !errors.Is(err, identity.ErrBadCertificate) || r.chip.Changes() > 0 {
			t.Errorf("%s: %v, %d changes", name, err, r.chip.Changes())
		}
	}
}

func TestForgedStatusIsOnlyAHint(t *testing.T) {
	r := newRig(t)
	lie := func(cert func() []byte) {
		told := false
		r.admin = func(string) {}
		r.network = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if req.Method != http.MethodGet {
				return next.RoundTrip(req)
			} else if told {
				r.approve(r.notices[len(r.notices)-1].Words)
				return next.RoundTrip(req)
			}
			told = true
			body := must.Get(json.Marshal(protocol.Status{Status: protocol.StatusApproved, Cert: string(trust.EncodePEM(cert()))}))
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(body))}, nil
		}
	}
	lie(func() []byte { return r.broker.Enrol("other").Cert })
	r.enrol()

	// Not even a good certificate for the new key costs the old key its place.
	r.act(protocol.ActReenrol)
	lie(func() []byte {
		return r.issue(must.Get(r.tpm().Read()).Keys[1].Public(), x509.ExtKeyUsageClientAuth, trust.HostURIPrefix+r.hostID, time.Now())
	})
	r.sync(timer)
	r.healthy()
	equal(t, "approvals", r.approvals, 2)
}

func TestServerCertificateIsChecked(t *testing.T) {
	b, other := brokertest.Start(t, brokertest.Options{}), brokertest.Start(t, brokertest.Options{})
	address := strings.TrimPrefix(b.URL, "https://")
	redirect := func(ctx context.Context, network, _ string, config *tls.Config) (net.Conn, error) {
		return (&tls.Dialer{Config: config}).DialContext(ctx, network, address)
	}
	for name, c := range map[string]struct {
		config client.Config
		want   error
	}{
		"good":                 {client.Config{URL: b.URL + "/enrol/", Bundle: b.Bundle}, nil},
		"floor of 1970":        {client.Config{URL: b.URL, Bundle: b.Bundle, Floor: time.Unix(1, 0)}, nil},
		"expired at the floor": {client.Config{URL: b.URL, Bundle: b.Bundle, Floor: time.Now().Add(40 * day)}, client.ErrUntrusted},
		"another CA":           {client.Config{URL: b.URL, Bundle: other.Bundle}, client.ErrUntrusted},
		"another name":         {client.Config{URL: "https://broker.invalid", Bundle: b.Bundle, DialTLS: redirect}, client.ErrUntrusted},
		"no TLS":               {client.Config{URL: "http://" + address, Bundle: b.Bundle}, client.ErrBadURL},
	} {
		broker := client.New(c.config)
		if err := broker.Ping(t.Context()); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
		broker.Close()
	}
}
