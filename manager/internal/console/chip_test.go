package console

import (
	"crypto"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-tpm/tpm2"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/adminclient"
	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store/storetest"
)

// chip is an EK in software.
type chip struct{ ek *ecdsa.PrivateKey }

func newChip() *chip { return &chip{must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))} }

func (c *chip) Hash() string {
	return fmt.Sprintf("%x", sha256.Sum256(must(x509.MarshalPKIXPublicKey(&c.ek.PublicKey))))
}

func publicArea(template tpm2.TPMTPublic, key *ecdsa.PrivateKey) *tpm2.TPMTPublic {
	point := must(key.PublicKey.Bytes())
	template.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgECC, &tpm2.TPMSECCPoint{X: tpm2.TPM2BECCParameter{Buffer: point[1:33]}, Y: tpm2.TPM2BECCParameter{Buffer: point[33:]}})
	return &template
}

func (c *chip) NewHost(b *brokertest.Client) *brokertest.Host {
	h := b.NewHost()
	key := publicArea(tpm2.TPMTPublic{
		Type: tpm2.TPMAlgECC, NameAlg: tpm2.TPMAlgSHA256,
		ObjectAttributes: tpm2.TPMAObject{FixedTPM: true, FixedParent: true, SensitiveDataOrigin: true, SignEncrypt: true},
		Parameters:       tpm2.NewTPMUPublicParms(tpm2.TPMAlgECC, &tpm2.TPMSECCParms{CurveID: tpm2.TPMECCNistP256}),
	}, h.Key)
	h.Attest = func(credential *protocol.Credential) *protocol.Evidence {
		e := &protocol.Evidence{KeyPublic: tpm2.Marshal(key), EKPublic: tpm2.Marshal(publicArea(tpm2.ECCEKTemplate, c.ek))}
		if credential != nil {
			x, y := credential.EncryptedSecret[2:34], credential.EncryptedSecret[36:]
			z := must(must(c.ek.ECDH()).ECDH(must(ecdh.P256().NewPublicKey(slices.Concat([]byte{4}, x, y)))))
			seed := tpm2.KDFe(crypto.SHA256, z, "IDENTITY", x, must(c.ek.PublicKey.Bytes())[1:33], 256)
			block := must(aes.NewCipher(tpm2.KDFa(crypto.SHA256, seed, "STORAGE", must(tpm2.ObjectName(key)).Buffer, nil, 128)))
			sealed := credential.IDObject[34:]
			cipher.NewCFBDecrypter(block, make([]byte, 16)).XORKeyStream(sealed, sealed) //nolint:staticcheck // the TPM prescribes CFB
			e.Secret = sealed[2:]
		}
		return e
	}
	return h
}

func managerCredential(t *testing.T, b *brokertest.Broker) string {
	dir := t.TempDir()
	key, csr, err := adminclient.NewKey()
	storetest.Must(t, err)
	var cert protocol.Certificate
	storetest.Must(t, b.Admin(protocol.AdminAddAdmin, protocol.CertificateRequest{CSR: csr, Name: "manager", Role: protocol.RoleManager}, &cert))
	for name, data := range map[string][]byte{protocol.CredsKey: key, protocol.CredsCert: []byte(cert.PEM), protocol.CredsCA: must(os.ReadFile(filepath.Join(b.CredsDir, protocol.CredsCA)))} {
		storetest.Must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	return dir
}
