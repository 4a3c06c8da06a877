//go:build benchmark

package benchmark

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
	"fleetidentity/simtest/internal/rig"
)

// Every rival gets this many clients, on kept connections, and each client makes
// one signature a certificate and verifies nothing. A round renews every host once.
const (
	clients   = 16
	fleetSize = 960 // within one address's burst of new requests
	rounds    = 5
	// floodRounds and rounds stay within a host's daily limit of certificates.
	floodRounds = 3
	flooders    = 64
)

// each returns the time that n pieces of work take, divided by n.
func (b *bench) each(n int, work func(i int) error) time.Duration {
	var group errgroup.Group
	var next atomic.Int64
	return timed(func() {
		for range clients {
			group.Go(func() (err error) {
				for i := int(next.Add(1)) - 1; i < n && err == nil; i = int(next.Add(1)) - 1 {
					err = work(i)
				}
				return err
			})
		}
		b.check(group.Wait())
	}) / time.Duration(n)
}

// fleet starts the broker, enrols software hosts, and returns them with a round of renewals.
func (b *bench) fleet(flags ...string) ([]*brokertest.Host, func() time.Duration) {
	b.started(b.Broker(flags...))
	client, hosts := b.client(), make([]*brokertest.Host, fleetSize)
	b.each(fleetSize, func(i int) error {
		hosts[i] = client.NewHost()
		return hosts[i].Enrol(protocol.Approval{})
	})
	return hosts, func() time.Duration {
		return b.each(fleetSize, func(i int) error {
			before := hosts[i].Cert
			if _, err := hosts[i].CheckIn(protocol.CheckIn{Force: true}); err != nil || !bytes.Equal(before, hosts[i].Cert) {
				return err
			}
			return errors.New("the certificate was not renewed")
		})
	}
}

// bareSign returns a call of step-ca's sign route, with no broker in between.
func (b *bench) bareSign() func(*brokertest.Host) error {
	text, err := os.ReadFile(b.File(rig.BrokerDir + "/ca/2/key.pem"))
	b.check(err)
	block, _ := pem.Decode(text)
	parsed, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	b.check(err)
	key := parsed.(*ecdsa.PrivateKey)
	spki, err := x509.MarshalPKIXPublicKey(key.Public())
	b.check(err)
	root, err := trust.Load(b.File(rig.StepRoot))
	b.check(err)
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: root.Roots}, MaxIdleConnsPerHost: clients}}
	b.t.Cleanup(client.CloseIdleConnections)

	b64, route := base64.RawURLEncoding.EncodeToString, b.caURL+"/1.0/sign"
	header := b64(fmt.Appendf(nil, `{"alg":"ES256","kid":%q}`, trust.KeyID(spki)))
	return func(host *brokertest.Host) error {
		now := time.Now().Unix()
		token := header + "." + b64(fmt.Appendf(nil, `{"iss":"fleet-host","aud":%q,"sub":"host","sans":[%q],"jti":%q,"iat":%d,"nbf":%d,"exp":%d}`,
			route, trust.HostURIPrefix+host.ID, rand.Text(), now, now, now+300))
		digest := sha256.Sum256([]byte(token))
		r, s, err := ecdsa.Sign(rand.Reader, key, digest[:])
		if err != nil {
			return err
		}
		token += "." + b64(append(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...))
		answer, err := client.Post(route, "application/json", bytes.NewReader(fmt.Appendf(nil, `{"csr":%q,"ott":%q}`, host.CSRPEM(), token)))
		if err != nil {
			return err
		}
		defer answer.Body.Close()
		var signed struct{ Crt string }
		if body, err := io.ReadAll(answer.Body); err != nil || json.Unmarshal(body, &signed) != nil || signed.Crt == "" {
			return errors.Join(err, fmt.Errorf("step-ca answered %s: %s", answer.Status, body))
		}
		return nil
	}
}

// flood sends new requests, each from another forwarded address, until stop,
// which returns how many were answered a second. Most meet a full queue.
func (b *bench) flood() (stop func() float64) {
	client, bodies := b.client(), make([][]byte, 12_000)
	b.each(len(bodies), func(i int) (err error) {
		bodies[i], err = json.Marshal(protocol.EnrolRequest{CSR: client.NewHost().CSRPEM()})
		return err
	})
	var sent, answered atomic.Int64
	var stopped atomic.Bool
	var running sync.WaitGroup
	start := time.Now()
	for range flooders {
		running.Go(func() {
			for !stopped.Load() {
				n := int(sent.Add(1))
				from := http.Header{"X-Forwarded-For": {fmt.Sprintf("2001:db8:%x::1", n%65536)}}
				if _, _, err := brokertest.Do(client.Public, http.MethodPost, client.URL+protocol.RouteRequest, from, bodies[n%len(bodies)], nil); err == nil || protocol.CodeOf(err) != "" {
					answered.Add(1)
				}
			}
		})
	}
	return func() float64 {
		stopped.Store(true)
		running.Wait()
		return float64(answered.Load()) / time.Since(start).Seconds()
	}
}

func rate(each time.Duration) string { return fmt.Sprintf("%.0f/s", 1/each.Seconds()) }

// TestRenewals has every write durable, as it always is. Clients and servers share the machine.
func TestRenewals(t *testing.T) {
	builtin, stepCA := newBench(t), newBench(t).withStepCA()
	_, renewBuiltin := builtin.fleet("--proxy", "127.0.0.1")
	hosts, renewStepCA := stepCA.fleet()
	sign := stepCA.bareSign()
	stepCA.run("step", "certificate", "create", "host", "host.csr", "host.key", "--csr", "--no-password", "--insecure")

	took := medians(rounds, renewBuiltin, func() time.Duration {
		return stepCA.each(fleetSize, func(i int) error { return sign(hosts[i]) })
	}, renewStepCA, func() time.Duration {
		return stepCA.each(clients, func(i int) error { return stepCA.tokenThenSign(fmt.Sprint(i, ".pem")) })
	}, func() time.Duration {
		return stepCA.each(clients, func(i int) error {
			_, err := stepCA.step("sign", "host.csr", fmt.Sprint(i, ".pem"))
			return err
		})
	})
	report("renewals, built-in CA", float64(took[1])/float64(took[0]), 2, rate(took[0]), rate(took[1])+" at step-ca's sign route")
	report("renewals, through step-ca", float64(took[3])/float64(took[2]), 100, rate(took[2]),
		fmt.Sprintf("%.1f/s with step ca token and step ca sign", 1/took[3].Seconds()))
	fmt.Printf("%-36s %6.2fx  against %.1f/s with step ca sign alone, which needs the password on every host\n", "", float64(took[4])/float64(took[2]), 1/took[4].Seconds())
	fmt.Printf("%-36s %6.2fx  is the ceiling: step-ca's sign route against the two commands\n", "", float64(took[3])/float64(took[1]))

	stop := builtin.flood()
	flooded := medians(floodRounds, renewBuiltin)[0]
	report("renewals in a flood, none refused", float64(took[0])/float64(flooded), 0.25,
		fmt.Sprintf("%s beside %.0f new requests/s", rate(flooded), stop()), rate(took[0])+" in peace")
}
