// Package peopletest is a passkey in software, for tests that have no browser.
// Give the server's options to [Passkey.Create] or [Passkey.Get], and send back the result.
package peopletest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"net/url"
	"slices"
	"testing"

	wire "github.com/go-webauthn/webauthn/protocol"
	"github.com/go-webauthn/webauthn/protocol/webauthncbor"
)

var b64 = base64.RawURLEncoding.EncodeToString

// Passkey is one credential with its browser. Change a field to make it misbehave.
type Passkey struct {
	Origin, RPID string
	Framed       bool // by another origin
	Flags        wire.AuthenticatorFlags
	Counter      uint32
	ID           string
	UserHandle   string // base64url
	Key          ed25519.PrivateKey

	t testing.TB
}

// New returns a passkey that verifies its user and keeps no counter.
func New(t testing.TB, origin *url.URL) *Passkey {
	seed := sha256.Sum256([]byte(rand.Text()))
	return &Passkey{
		Origin: origin.String(), RPID: origin.Hostname(), Flags: wire.FlagUserPresent | wire.FlagUserVerified,
		ID: rand.Text(), Key: ed25519.NewKeyFromSeed(seed[:]), t: t,
	}
}

// Create answers the options of a registration, which are anything that marshals to their JSON.
func (p *Passkey) Create(options any) []byte {
	clientData, handle := p.read(wire.CreateCeremony, options)
	p.UserHandle = handle
	coseKey := p.must(webauthncbor.Marshal(map[int]any{1: 1, 3: -8, -1: 6, -2: []byte(p.Key.Public().(ed25519.PublicKey))}))
	data := slices.Concat(p.authenticatorData(wire.FlagAttestedCredentialData), make([]byte, 16), []byte{0, byte(len(p.ID))}, []byte(p.ID), coseKey)
	object := p.must(webauthncbor.Marshal(map[string]any{"fmt": "none", "attStmt": map[string]any{}, "authData": data}))
	return p.answer(map[string]string{"clientDataJSON": b64(clientData), "attestationObject": b64(object)})
}

// Get answers the options of a sign-in.
func (p *Passkey) Get(options any) []byte {
	clientData, _ := p.read(wire.AssertCeremony, options)
	data, sum := p.authenticatorData(0), sha256.Sum256(clientData)
	return p.answer(map[string]string{
		"clientDataJSON": b64(clientData), "authenticatorData": b64(data), "userHandle": p.UserHandle,
		"signature": b64(ed25519.Sign(p.Key, slices.Concat(data, sum[:]))),
	})
}

func (p *Passkey) read(kind wire.CeremonyType, options any) (clientData []byte, userHandle string) {
	var o struct {
		Challenge string
		User      struct{ ID string }
	}
	p.must(nil, json.Unmarshal(p.must(json.Marshal(options)), &o))
	return p.must(json.Marshal(wire.CollectedClientData{Type: kind, Challenge: o.Challenge, Origin: p.Origin, CrossOrigin: p.Framed})), o.User.ID
}

func (p *Passkey) authenticatorData(more wire.AuthenticatorFlags) []byte {
	rp := sha256.Sum256([]byte(p.RPID))
	return binary.BigEndian.AppendUint32(append(rp[:], byte(p.Flags|more)), p.Counter)
}

func (p *Passkey) answer(response map[string]string) []byte {
	id := b64([]byte(p.ID))
	return p.must(json.Marshal(map[string]any{"id": id, "rawId": id, "type": "public-key", "response": response}))
}

func (p *Passkey) must(b []byte, err error) []byte {
	if err != nil {
		p.t.Fatal(err)
	}
	return b
}
