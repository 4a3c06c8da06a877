package statedir

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"fleetidentity/broker/internal/issuer"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

// Admin certificates do not expire (RFC 5280, 4.1.2.5). The journal removes them,
// at once, and no clock fault can lock out the admin who has to repair it.
var (
	always = time.Unix(0, 0)
	never  = time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC)
)

// AdminCA signs both ends of the admin listener. It is apart from the fleet's
// CAs, so no host certificate opens that listener and no CA change-over closes it.
type AdminCA struct {
	*trust.Bundle
	signer *issuer.Builtin
}

// OpenAdminCA reads the admin CA of a broker's folder.
func OpenAdminCA(dir string) (*AdminCA, error) {
	ca, err := issuer.LoadOne(filepath.Join(dir, AdminCAFolder))
	if err != nil {
		return nil, fmt.Errorf("admin CA: %w", err)
	}
	signer, ok := ca.Issuer.(*issuer.Builtin)
	if !ok {
		return nil, fmt.Errorf("admin CA: it cannot be a step-ca")
	}
	return &AdminCA{ca.Bundle, signer}, nil
}

// Sign returns the certificate of an admin with the given public key.
func (ca *AdminCA) Sign(admin protocol.Admin, key any) (*x509.Certificate, error) {
	if admin.Name == "" || admin.Name != protocol.Clean(admin.Name) || len(admin.Name) > 64 {
		return nil, protocol.Errorf(protocol.CodeBadRequest, "an admin's name is 1 to 64 printable characters")
	}
	if roles := []string{protocol.RoleAdmin, protocol.RoleManager, protocol.RoleService}; !slices.Contains(roles, admin.Role) {
		return nil, protocol.Errorf(protocol.CodeBadRequest, "the role must be one of %s", strings.Join(roles, ", "))
	}
	if err := issuer.CheckServerNames(admin.ServerNames); err != nil {
		return nil, err
	}
	return ca.signer.SignTemplate(&x509.Certificate{
		Subject:   pkix.Name{CommonName: admin.Name, OrganizationalUnit: []string{admin.Role}},
		NotBefore: always, NotAfter: never, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, admin.ServerNames, key)
}

// AdminOf reads back what [AdminCA.Sign] wrote.
func AdminOf(cert *x509.Certificate) protocol.Admin {
	names := slices.Clone(cert.DNSNames)
	for _, ip := range cert.IPAddresses {
		names = append(names, ip.String())
	}
	return protocol.Admin{
		Name: cert.Subject.CommonName, Role: strings.Join(cert.Subject.OrganizationalUnit, ","),
		ServerNames: names, Key: trust.KeyID(cert.RawSubjectPublicKeyInfo),
	}
}

// Listener returns a new key and certificate for the admin listener.
func (ca *AdminCA) Listener(names []string) (tls.Certificate, error) {
	key := issuer.NewKey()
	leaf, err := ca.signer.SignTemplate(&x509.Certificate{
		Subject:   pkix.Name{CommonName: protocol.AdminServerName},
		NotBefore: always, NotAfter: never, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, slices.Concat(names, []string{protocol.AdminServerName, "localhost", "127.0.0.1", "::1"}), &key.PublicKey)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key}, nil
}

// WriteCredential makes the credential folder out with the admin CA's key, whether
// or not the broker runs. The broker journals the credential at its first use.
func WriteCredential(dir, out string, admin protocol.Admin) error {
	ca, err := OpenAdminCA(dir)
	if err != nil {
		return err
	}
	key := issuer.NewKey()
	leaf, err := ca.Sign(admin, &key.PublicKey)
	if err != nil {
		return err
	}
	return issuer.WriteFolder(out, map[string][]byte{
		protocol.CredsCA:   trust.EncodePEM(ca.signer.Cert.Raw),
		protocol.CredsCert: trust.EncodePEM(leaf.Raw),
		protocol.CredsKey:  issuer.KeyPEM(key),
	})
}
