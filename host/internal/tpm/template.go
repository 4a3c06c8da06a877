package tpm

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/google/go-tpm/tpm2"
)

// TPMA_OBJECT (Part 2, 8.3).
const (
	bornInTPM       = 1<<1 | 1<<4 | 1<<5 // fixedTPM, fixedParent, sensitiveDataOrigin
	userWithAuth    = 1 << 6
	adminWithPolicy = 1 << 7
	noDA            = 1 << 10
	storage         = 1<<16 | 1<<17 // restricted, decrypt
	signing         = 1 << 18
)

// A shape is the algorithms of a key.
type shape struct {
	family  tpm2.TPMAlgID // RSA or ECC
	size    uint16        // the bits of the modulus, or the ID of the curve
	hash    tpm2.TPMAlgID // names the key
	aesBits uint16        // 0 for a signing key
}

var p256Storage = shape{tpm2.TPMAlgECC, uint16(tpm2.TPMECCNistP256), tpm2.TPMAlgSHA256, 128}

var (
	// keyMould has noDA, or three power cuts would lock the key out. It names no
	// scheme, so that TLS can choose the hash.
	keyMould = shape{tpm2.TPMAlgECC, uint16(tpm2.TPMECCNistP256), tpm2.TPMAlgSHA256, 0}.mould(userWithAuth|noDA|signing, nil)
	// parentMould is that of TCG's storage key.
	parentMould = p256Storage.mould(userWithAuth|noDA|storage, nil)
)

// parentTemplate has a label that makes the parent a different key from the one
// that other software derives.
func parentTemplate() []byte {
	label := sha256.Sum256([]byte("fleet-identity layout 1"))
	return parentMould.template(label[:], nil)
}

// A mould is a TPMT_PUBLIC (Part 2, 12.2.4) without its last field, the public key:
// what a template and all the keys from it share. It is kept as the TPM sends it,
// so that telling our objects from others' is one comparison.
type mould []byte

// mould is for a key that is made in the TPM and cannot leave it.
func (s shape) mould(attributes uint32, policy []byte) mould {
	const null = uint16(tpm2.TPMAlgNull)
	parameters := []uint16{null}
	if s.aesBits != 0 {
		parameters = []uint16{uint16(tpm2.TPMAlgAES), s.aesBits, uint16(tpm2.TPMAlgCFB)}
	}
	parameters = append(parameters, null, s.size) // no scheme
	if s.family == tpm2.TPMAlgRSA {
		parameters = append(parameters, 0, 0) // the default exponent
	} else {
		parameters = append(parameters, null) // no KDF
	}
	m := appendWords(appendHalves(nil, uint16(s.family), uint16(s.hash)), bornInTPM|attributes)
	return appendHalves(appendSized(m, policy), parameters...)
}

// mouldOf takes an RSA or an ECC template.
func mouldOf(template tpm2.TPMTPublic) mould {
	template.Unique = tpm2.TPMUPublicID{}
	area := mould(tpm2.Marshal(template))
	if area.rsa() {
		return area[:len(area)-2]
	}
	return area[:len(area)-4] // the sizes of x and y
}

func (m mould) rsa() bool           { return tpm2.TPMAlgID(binary.BigEndian.Uint16(m)) == tpm2.TPMAlgRSA }
func (m mould) hash() tpm2.TPMAlgID { return tpm2.TPMAlgID(binary.BigEndian.Uint16(m[2:])) }
func (m mould) made(o *object) bool { return bytes.HasPrefix(o.area, m) }

func (m mould) policy() []byte {
	policy, _ := cutSized(m[8:])
	return policy
}

// template completes m. An RSA template has no y.
func (m mould) template(x, y []byte) []byte {
	area := appendSized(slices.Clone(m), x)
	if !m.rsa() {
		area = appendSized(area, y)
	}
	return area
}

// unique returns the coordinates, or else the modulus, of an object that m made.
func (m mould) unique(o *object) (x, y []byte) {
	x, rest := cutSized(o.area[min(len(m), len(o.area)):])
	y, _ = cutSized(rest)
	return x, y
}
