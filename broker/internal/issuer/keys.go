package issuer

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"regexp"

	"fleetidentity/internal/protocol"
)

// MaxCSR bounds a CSR, which the queue holds in memory. A host's has 190 bytes.
const MaxCSR = 2048

// must is for calls that cannot fail on a P-256 key in memory.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// NewKey returns a new P-256 key.
func NewKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

// KeyPEM returns a key as PKCS #8.
func KeyPEM(key *ecdsa.PrivateKey) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})
}

// NewCSR returns a request without names.
func NewCSR(key *ecdsa.PrivateKey) *x509.CertificateRequest {
	return must(x509.ParseCertificateRequest(must(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key))))
}

// ReadKey reads what [KeyPEM] wrote.
func ReadKey(path string) (*ecdsa.PrivateKey, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode(data); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(*ecdsa.PrivateKey); ok && key.Curve == elliptic.P256() {
			return key, nil
		}
	}
	return nil, fmt.Errorf("%s is not a P-256 key in PKCS #8 PEM", path)
}

// ParseCSR reads a request for a P-256 key. It leaves the signature unchecked,
// for callers that have other proof of possession.
func ParseCSR(der []byte) (*x509.CertificateRequest, error) {
	if len(der) > MaxCSR {
		return nil, protocol.Errorf(protocol.CodeBadCSR, "the CSR is larger than %d bytes", MaxCSR)
	}
	csr, err := x509.ParseCertificateRequest(bytes.Clone(der)) // der may be a slice of far more
	if err != nil {
		return nil, protocol.Errorf(protocol.CodeBadCSR, "the CSR cannot be parsed: %s", protocol.Clean(err.Error()))
	}
	if key, ok := csr.PublicKey.(*ecdsa.PublicKey); !ok || key.Curve != elliptic.P256() {
		return nil, protocol.Errorf(protocol.CodeBadCSR, "the CSR's key is not ECDSA P-256")
	}
	// A key is known by the hash of this encoding, so it must have only one:
	// the parser tolerates trailing fields, which would disguise a revoked key.
	csr.RawSubjectPublicKeyInfo = must(x509.MarshalPKIXPublicKey(csr.PublicKey))
	return csr, nil
}

// VerifyCSR is [ParseCSR], and checks the signature.
func VerifyCSR(der []byte) (*x509.CertificateRequest, error) {
	csr, err := ParseCSR(der)
	if err == nil && csr.CheckSignature() != nil {
		return nil, protocol.Errorf(protocol.CodeBadCSR, "the CSR's signature does not verify")
	}
	return csr, err
}

var dnsName = regexp.MustCompile(`^[a-zA-Z0-9_][a-zA-Z0-9_-]*(\.[a-zA-Z0-9_][a-zA-Z0-9_-]*)*$`)

// CheckServerNames admits only host names and addresses. step-ca would make
// anything else a URI, such as the broker's own.
func CheckServerNames(names []string) error {
	for _, name := range names {
		if net.ParseIP(name) == nil && (len(name) > 253 || !dnsName.MatchString(name)) {
			return protocol.Errorf(protocol.CodeBadRequest, "%.80q is not a host name or an IP address", name)
		}
	}
	return nil
}
