package attest

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdsa"
	"crypto/hmac"
	"crypto/rand"
	"crypto/rsa"
	"encoding/binary"
	"hash"

	"fleetidentity/internal/protocol"
)

// makeCredential is TPM2_MakeCredential (TPM 2.0 Part 1, 24).
func makeCredential(ek *public, name, secret []byte) (*protocol.Credential, error) {
	seed, encryptedSeed, err := shareSeed(ek)
	if err != nil {
		return nil, err
	}
	// KDFa (11.4.10.2). No key here is longer than a digest, so one round is enough.
	derive := func(label string, context []byte, size int) []byte {
		return sum(hmac.New(ek.hash.New, seed), u32(1), []byte(label+"\x00"), context, u32(8*size))[:size]
	}
	block, err := aes.NewCipher(derive("STORAGE", name, ek.aesBytes))
	if err != nil {
		return nil, err
	}
	sealed := sized(secret)
	cipher.NewCFBEncrypter(block, make([]byte, aes.BlockSize)).XORKeyStream(sealed, sealed) //nolint:staticcheck // the TPM prescribes CFB
	mac := sum(hmac.New(ek.hash.New, derive("INTEGRITY", nil, ek.hash.Size())), sealed, name)
	return &protocol.Credential{IDObject: append(sized(mac), sealed...), EncryptedSecret: encryptedSeed}, nil
}

// shareSeed follows Part 1, B.10.4 for RSA and C.6.4 for ECC.
func shareSeed(ek *public) (seed, encrypted []byte, err error) {
	label := []byte("IDENTITY\x00")
	if key, ok := ek.key.(*rsa.PublicKey); ok {
		seed = make([]byte, ek.hash.Size())
		rand.Read(seed)
		encrypted, err = rsa.EncryptOAEP(ek.hash.New(), rand.Reader, key, seed, label)
		return seed, encrypted, err
	}
	theirs, err := ek.key.(*ecdsa.PublicKey).ECDH()
	if err != nil {
		return nil, nil, err
	}
	ours, err := theirs.Curve().GenerateKey(rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	z, err := ours.ECDH(theirs)
	point, n := ours.PublicKey().Bytes()[1:], len(z)
	seed = sum(ek.hash.New(), u32(1), z, label, point[:n], theirs.Bytes()[1:1+n]) // KDFe (11.4.10.3)
	return seed, append(sized(point[:n]), sized(point[n:])...), err
}

func sum(h hash.Hash, parts ...[]byte) []byte {
	for _, part := range parts {
		h.Write(part)
	}
	return h.Sum(nil)
}

func u32(n int) []byte      { return binary.BigEndian.AppendUint32(nil, uint32(n)) }
func sized(b []byte) []byte { return append(binary.BigEndian.AppendUint16(nil, uint16(len(b))), b...) }
