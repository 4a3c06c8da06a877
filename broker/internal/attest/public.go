package attest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rsa"
	_ "crypto/sha512" // high-range EKs name themselves with SHA-384 or SHA-512
	"errors"
	"fmt"
	"math/big"
	"slices"
)

// TPM_ALG_ID (TPM 2.0 Part 2, 6.3) and TPMA_OBJECT (8.3).
const (
	algRSA, algAES, algNull, algECC, algCFB = 0x01, 0x06, 0x10, 0x23, 0x43

	bornInTPM                 = 1<<1 | 1<<4 | 1<<5 // fixedTPM, fixedParent, sensitiveDataOrigin
	restricted, decrypt, sign = 1 << 16, 1 << 17, 1 << 18
)

var (
	hashes = map[int]crypto.Hash{0x0b: crypto.SHA256, 0x0c: crypto.SHA384, 0x0d: crypto.SHA512}
	curves = map[int]elliptic.Curve{3: elliptic.P256(), 4: elliptic.P384(), 5: elliptic.P521()} // 6.4
)

type publicKey interface{ Equal(crypto.PublicKey) bool }

// public is a TPMT_PUBLIC (Part 2, 12.2.4).
type public struct {
	hash       crypto.Hash
	attributes int
	aesBytes   int
	key        publicKey
}

// reader yields zeros once it has run short.
type reader struct {
	data  []byte
	short bool
}

func (r *reader) take(n int) (out []byte) {
	if r.short = r.short || n > len(r.data); !r.short {
		out, r.data = r.data[:n], r.data[n:]
	}
	return out
}

func (r *reader) number(size int) int { return int(new(big.Int).SetBytes(r.take(size)).Int64()) }
func (r *reader) sized() []byte       { return r.take(r.number(2)) }

func (r *reader) skipScheme() {
	if r.number(2) != algNull {
		r.take(2)
	}
}

func parsePublic(data []byte) (*public, error) {
	r := &reader{data: data}
	kind := r.number(2)
	p := &public{hash: hashes[r.number(2)], attributes: r.number(4)}
	r.sized() // authPolicy
	if cipher := r.number(2); cipher != algNull {
		if bits, mode := r.number(2), r.number(2); cipher == algAES && mode == algCFB && (bits == 128 || bits == 256) {
			p.aesBytes = bits / 8
		}
	}
	r.skipScheme()
	var err error
	switch kind {
	case algRSA:
		p.key, err = r.rsaKey()
	case algECC:
		p.key, err = r.eccKey()
	default:
		return nil, fmt.Errorf("key type %#x is neither RSA nor ECC", kind)
	}
	if r.short || len(r.data) > 0 {
		return nil, errors.New("its length is wrong")
	} else if p.hash == 0 {
		return nil, errors.New("its name algorithm is not SHA-256, SHA-384 or SHA-512")
	}
	return p, err
}

func (r *reader) rsaKey() (publicKey, error) {
	r.take(2) // keyBits
	key := &rsa.PublicKey{E: r.number(4), N: new(big.Int).SetBytes(r.sized())}
	if key.E == 0 {
		key.E = 65537
	}
	if bits := key.N.BitLen(); bits < 2040 || bits > maxRSABits {
		return nil, fmt.Errorf("an RSA key of %d bits is not supported", bits)
	}
	return key, nil
}

func (r *reader) eccKey() (publicKey, error) {
	curve := curves[r.number(2)]
	r.skipScheme() // kdf
	x, y := r.sized(), r.sized()
	if curve == nil {
		return nil, errors.New("its curve is not P-256, P-384 or P-521")
	}
	// A TPM may leave out leading zeros.
	pad := func(b []byte) []byte { return append(make([]byte, max(0, (curve.Params().BitSize+7)/8-len(b))), b...) }
	return ecdsa.ParseUncompressedPublicKey(curve, slices.Concat([]byte{4}, pad(x), pad(y)))
}
