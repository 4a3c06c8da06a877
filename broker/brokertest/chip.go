package brokertest

import (
	"crypto"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"slices"

	"github.com/google/go-tpm/tpm2"

	"fleetidentity/broker/internal/issuer"
	"fleetidentity/internal/protocol"
	"fleetidentity/simtest/must"
)

// Chip is an EK in software, which is all that the broker can know of an EK of unknown origin.
type Chip struct {
	EK   *ecdsa.PrivateKey
	Cert []byte
}

// NewChip returns one without a certificate.
func NewChip() *Chip { return &Chip{EK: issuer.NewKey()} }

// Hash returns the EK hash.
func (c *Chip) Hash() string {
	sum := sha256.Sum256(must.Get(x509.MarshalPKIXPublicKey(&c.EK.PublicKey)))
	return hex.EncodeToString(sum[:])
}

func publicArea(template tpm2.TPMTPublic, key *ecdsa.PrivateKey) *tpm2.TPMTPublic {
	point := must.Get(key.PublicKey.Bytes())
	template.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgECC, &tpm2.TPMSECCPoint{X: tpm2.TPM2BECCParameter{Buffer: point[1:33]}, Y: tpm2.TPM2BECCParameter{Buffer: point[33:]}})
	return &template
}

// NewHost returns a host with a new key in the chip.
func (c *Chip) NewHost(b *Client) *Host {
	h := b.NewHost()
	key := publicArea(tpm2.TPMTPublic{
		Type: tpm2.TPMAlgECC, NameAlg: tpm2.TPMAlgSHA256,
		ObjectAttributes: tpm2.TPMAObject{FixedTPM: true, FixedParent: true, SensitiveDataOrigin: true, SignEncrypt: true},
		Parameters:       tpm2.NewTPMUPublicParms(tpm2.TPMAlgECC, &tpm2.TPMSECCParms{CurveID: tpm2.TPMECCNistP256}),
	}, h.Key)
	h.Attest = func(credential *protocol.Credential) *protocol.Evidence {
		e := &protocol.Evidence{KeyPublic: tpm2.Marshal(key), EKPublic: tpm2.Marshal(publicArea(tpm2.ECCEKTemplate, c.EK)), EKCert: c.Cert}
		if credential != nil {
			x, y := credential.EncryptedSecret[2:34], credential.EncryptedSecret[36:]
			z := must.Get(must.Get(c.EK.ECDH()).ECDH(must.Get(ecdh.P256().NewPublicKey(slices.Concat([]byte{4}, x, y)))))
			seed := tpm2.KDFe(crypto.SHA256, z, "IDENTITY", x, must.Get(c.EK.PublicKey.Bytes())[1:33], 256)
			block := must.Get(aes.NewCipher(tpm2.KDFa(crypto.SHA256, seed, "STORAGE", must.Get(tpm2.ObjectName(key)).Buffer, nil, 128)))
			sealed := credential.IDObject[34:]
			cipher.NewCFBDecrypter(block, make([]byte, 16)).XORKeyStream(sealed, sealed) //nolint:staticcheck // the TPM prescribes CFB
			e.Secret = sealed[2:]
		}
		return e
	}
	return h
}
