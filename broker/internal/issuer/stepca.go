package issuer

import (
	"bytes"
	"cmp"
	"context"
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
	"net/url"
	"slices"
	"strings"
	"time"

	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

// step-ca's two JWK provisioners share one key, whose kid is [ProvisionerKeyID].
// A token's sub is the CN. Its sans claim holds the server names and the URI; a
// host's first token has none, and its template must then add no SAN.
const (
	HostProvisioner   = "fleet-host"
	ServerProvisioner = "fleet-server"
)

const (
	maxHostCertificate = 1024 // a host's NV index
	hostURISize        = 66   // the extension, and what a serial and a signature vary by
)

// StepCAConfig is the content of [StepCAFile].
type StepCAConfig struct {
	URL string `json:"url"`
}

// ProvisionerKeyID returns the kid of the provisioners' JWK.
func ProvisionerKeyID(key *ecdsa.PrivateKey) string {
	return trust.KeyID(must(x509.MarshalPKIXPublicKey(&key.PublicKey)))
}

type stepCA struct {
	url    string
	key    *ecdsa.PrivateKey
	kid    string
	cert   *x509.Certificate
	client *http.Client
}

type object = map[string]any

func newStepCA(data []byte, bundle *trust.Bundle, key *ecdsa.PrivateKey) (Issuer, error) {
	var config StepCAConfig
	if err := json.Unmarshal(data, &config); err != nil {
		return nil, fmt.Errorf("%s: %w", StepCAFile, err)
	}
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: bundle.Roots}, MaxIdleConnsPerHost: 64, IdleConnTimeout: 10 * time.Second}
	return &stepCA{strings.TrimRight(config.URL, "/"), key, ProvisionerKeyID(key), bundle.Certificates[0], &http.Client{Transport: transport, Timeout: 10 * time.Second}}, nil
}

func (s *stepCA) Sign(ctx context.Context, r Request) (*x509.Certificate, error) {
	provisioner, sans := HostProvisioner, slices.Clone(r.ServerNames)
	if len(sans) > 0 {
		provisioner = ServerProvisioner
	}
	if r.URI != "" {
		sans = append(sans, r.URI)
	}
	sum := sha256.Sum256(r.CSR.Raw)
	data, err := s.call(ctx, http.MethodPost, "/1.0/sign", object{
		"csr":      string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: r.CSR.Raw})),
		"ott":      s.token(provisioner, "/1.0/sign", object{"sub": r.Name, "sans": sans, "cnf": object{"x5rt#S256": b64(sum[:])}}),
		"notAfter": r.Lifetime.String(),
	})
	if err != nil {
		return nil, err
	}
	var answer struct{ Crt string }
	if err := json.Unmarshal(data, &answer); err != nil {
		return nil, fmt.Errorf("step-ca's answer: %w", err)
	}
	certs, err := trust.DecodePEM([]byte(answer.Crt))
	if err != nil {
		return nil, fmt.Errorf("step-ca's answer: %w", err)
	}
	// step-ca's default template adds serverAuth, with which a host could pose as RADIUS.
	// TLS vouches for the answer, so the issuer is compared only to notice a new intermediate.
	leaf := certs[0]
	if !slices.Equal(leaf.ExtKeyUsage, r.usage()) || leaf.Subject.CommonName != r.Name || (len(leaf.URIs) == 1) != (r.URI != "") ||
		!bytes.Equal(leaf.RawSubjectPublicKeyInfo, r.CSR.RawSubjectPublicKeyInfo) ||
		!bytes.Equal(leaf.RawIssuer, s.cert.RawSubject) || !bytes.Equal(leaf.AuthorityKeyId, s.cert.SubjectKeyId) {
		return nil, fmt.Errorf("step-ca signed something other than was asked; run fleetctl ca step-ca to set up its provisioners")
	}
	// A host's first certificate lacks the URI that each renewal adds, so it must leave room for it.
	size := len(leaf.Raw)
	if r.URI == "" {
		size += hostURISize
	}
	if len(r.ServerNames) == 0 && size > maxHostCertificate {
		return nil, fmt.Errorf("step-ca's certificates for this host would take %d bytes, and its TPM holds %d: give the host a shorter name, or step-ca an EC key", size, maxHostCertificate)
	}
	return leaf, nil
}

// CRL revokes whatever step-ca's list lacks. Comparing the lists every time is
// what makes the retry durable: the journal alone says what must be on it.
func (s *stepCA) CRL(ctx context.Context, _ time.Time, revoked []x509.RevocationListEntry) ([]byte, error) {
	der, missing, err := s.compare(ctx, revoked)
	if err != nil || len(missing) == 0 {
		return der, err
	}
	for _, serial := range missing {
		ott := s.token(HostProvisioner, "/1.0/revoke", object{"sub": serial})
		// "Already revoked" is an error too, so only the list can tell success.
		_, failed := s.call(ctx, http.MethodPost, "/1.0/revoke", object{"serial": serial, "ott": ott, "passive": true})
		if errors.As(failed, new(*url.Error)) {
			return der, failed // no answer: each further serial could cost another time-out
		}
		err = cmp.Or(failed, err)
	}
	der, missing, failed := s.compare(ctx, revoked)
	if failed == nil && len(missing) > 0 {
		failed = fmt.Errorf("step-ca's CRL lacks %d revoked serials (last error: %v)", len(missing), err) //nolint:errorlint // err may be nil
	}
	return der, failed
}

func (s *stepCA) compare(ctx context.Context, revoked []x509.RevocationListEntry) (der []byte, missing []string, err error) {
	if der, err = s.call(ctx, http.MethodGet, "/1.0/crl", nil); err != nil {
		return nil, nil, err
	}
	list, err := x509.ParseRevocationList(der)
	if err != nil {
		return nil, nil, fmt.Errorf("step-ca's CRL: %w", err)
	}
	// step-ca signs with whatever intermediate it has now, and RADIUS would refuse every host over such a list.
	if err := list.CheckSignatureFrom(s.cert); err != nil {
		return nil, nil, fmt.Errorf("step-ca's CRL is not signed by this CA's issuing certificate: %w", err)
	}
	listed := map[string]bool{}
	for _, entry := range list.RevokedCertificateEntries {
		listed[entry.SerialNumber.String()] = true
	}
	for _, entry := range revoked {
		if serial := entry.SerialNumber.String(); !listed[serial] {
			missing = append(missing, serial)
		}
	}
	return der, missing, nil
}

var b64 = base64.RawURLEncoding.EncodeToString

// token returns an ES256 JWS. iat is not backdated: step-ca refuses a token older than its own start.
func (s *stepCA) token(provisioner, route string, claims object) string {
	now := time.Now().Unix()
	claims["iss"], claims["aud"], claims["jti"] = provisioner, s.url+route, rand.Text()
	claims["iat"], claims["nbf"], claims["exp"] = now, now, now+300
	signed := b64(must(json.Marshal(object{"alg": "ES256", "typ": "JWT", "kid": s.kid}))) + "." + b64(must(json.Marshal(claims)))
	sum := sha256.Sum256([]byte(signed))
	r, t, err := ecdsa.Sign(rand.Reader, s.key, sum[:])
	return signed + "." + b64(append(must(r, err).FillBytes(make([]byte, 32)), t.FillBytes(make([]byte, 32))...))
}

func (s *stepCA) call(ctx context.Context, method, route string, body object) ([]byte, error) {
	var payload []byte
	if body != nil {
		payload = must(json.Marshal(body))
	}
	req, err := http.NewRequestWithContext(ctx, method, s.url+route, bytes.NewReader(payload))
	if err != nil {
		return nil, err
	}
	resp, err := s.client.Do(req)
	if err != nil {
		return nil, fmt.Errorf("step-ca: %w", err)
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, 64<<20))
	if err == nil && resp.StatusCode/100 != 2 {
		err = fmt.Errorf("step-ca answered %s to %s: %s", resp.Status, route, protocol.Clean(string(data)))
	}
	return data, err
}
