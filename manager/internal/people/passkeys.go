package people

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	wire "github.com/go-webauthn/webauthn/protocol"
	"github.com/go-webauthn/webauthn/webauthn"

	"fleetidentity/internal/protocol"
)

// CeremonyLifetime is how long a person has to answer a challenge.
const CeremonyLifetime = 5 * time.Minute

var (
	b64         = base64.RawURLEncoding
	errCeremony = protocol.Errorf(protocol.CodeChallenge, "that took too long, or was sent twice: try again")
	errUnknown  = protocol.Errorf(protocol.CodeForbidden, "this passkey is not registered here, or was removed")
	errCounter  = protocol.Errorf(protocol.CodeForbidden, "this passkey's counter did not advance, so it may have been copied: use another, and remove this one")
)

// Passkeys is the WebAuthn relying party for one origin. Passkeys are
// discoverable and verify their user. Their make is not attested.
//
// A Begin method returns options for the browser and a sealed state, which the
// same browser must bring to the Finish method with its answer.
type Passkeys struct {
	people *People
	rp     *webauthn.WebAuthn
	secret []byte
}

// Origin returns a console's URL as browsers spell its origin, or says why
// passkeys cannot work there.
func Origin(consoleURL string) (*url.URL, error) {
	u, err := url.Parse(strings.ToLower(consoleURL))
	if err != nil || u.Hostname() == "" || u.Scheme+"://"+u.Host != strings.TrimSuffix(u.String(), "/") {
		return nil, fmt.Errorf("console URL %q: give only a scheme, a name and perhaps a port, such as https://fleet.example.org", consoleURL)
	}
	name := u.Hostname()
	if net.ParseIP(name) != nil {
		return nil, fmt.Errorf("console URL %q: passkeys need a DNS name or localhost, not an IP address", consoleURL)
	}
	if err := wire.ValidateRPID(name); err != nil {
		return nil, fmt.Errorf("console URL %q: passkeys need a full DNS name in ASCII, such as fleet.example.org: %w", consoleURL, err)
	}
	local := strings.HasSuffix("."+name, ".localhost")
	if u.Scheme != "https" && (u.Scheme != "http" || !local) {
		return nil, fmt.Errorf("console URL %q: passkeys need https, except on localhost", consoleURL)
	}
	usualPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	return &url.URL{Scheme: u.Scheme, Host: strings.TrimSuffix(u.Host, usualPort)}, nil
}

// Passkeys returns the relying party for an [Origin]. Its host name is the RP ID.
func (p *People) Passkeys(ctx context.Context, origin *url.URL) (*Passkeys, error) {
	var secret string
	err := p.db.QueryRowContext(ctx, `INSERT INTO people_secret VALUES (1, $1) ON CONFLICT (id) DO UPDATE SET id = 1 RETURNING secret`,
		rand.Text()+rand.Text()).Scan(&secret)
	if err != nil {
		return nil, err
	}
	timeout := webauthn.TimeoutConfig{Timeout: CeremonyLifetime}
	rp, err := webauthn.New(&webauthn.Config{
		RPID:                  origin.Hostname(),
		RPDisplayName:         "Fleet Identity",
		RPOrigins:             []string{origin.String()},
		AttestationPreference: wire.PreferNoAttestation,
		Timeouts:              webauthn.TimeoutsConfig{Login: timeout, Registration: timeout},
		AuthenticatorSelection: wire.AuthenticatorSelection{
			ResidentKey:        wire.ResidentKeyRequirementRequired,
			RequireResidentKey: wire.ResidentKeyRequired(),
			UserVerification:   wire.VerificationRequired,
		},
		// Password managers add outputs that nobody asked for. None is used here.
		ExtensionsUnsolicitedOutputPolicy: wire.UnsolicitedOutputPolicyIgnore,
	})
	return &Passkeys{p, rp, []byte(secret)}, err
}

// BeginRegistration starts to add a passkey by a link. Only a first link takes a name.
func (k *Passkeys) BeginRegistration(ctx context.Context, token, name string) (options wire.PublicKeyCredentialCreationOptions, state string, err error) {
	who, err := k.people.invitee(ctx, token)
	if err != nil {
		return options, "", err
	}
	first := who.id == ""
	if first {
		who.id = rand.Text()
		who.name, err = cleanName(name)
	} else {
		who, err = k.people.user(ctx, who.id)
	}
	if err != nil {
		return options, "", err
	}
	creation, data, err := k.rp.BeginRegistration(who, webauthn.WithExclusions(webauthn.Credentials(who.credentials).CredentialDescriptors()))
	if err != nil {
		return options, "", err
	}
	state, err = k.seal(wire.CreateCeremony, ceremony{Data: *data, Link: token, Name: who.name, First: first})
	return creation.Response, state, err
}

// FinishRegistration stores the new passkey, uses the link up and signs its person in.
func (k *Passkeys) FinishRegistration(ctx context.Context, state, label string, answer []byte) (token string, err error) {
	c, err := k.open(wire.CreateCeremony, state)
	if err != nil {
		return "", err
	}
	parsed, err := wire.ParseCredentialCreationResponseBytes(answer)
	if err != nil {
		return "", refused(err)
	}
	credential, err := k.rp.CreateCredential(user{id: string(c.Data.UserID), name: c.Name}, c.Data, parsed)
	if err != nil {
		return "", refused(err)
	}
	credential.Attestation = webauthn.CredentialAttestation{}
	stored, err := json.Marshal(credential)
	if err != nil {
		return "", err
	}
	id := b64.EncodeToString(credential.ID)
	return k.people.conclude(ctx, c, id, func(tx *sql.Tx) error {
		if err := k.people.spendLink(ctx, tx, c); err != nil {
			return err
		}
		// WebAuthn 7.1: a credential ID belongs to one user.
		return change(ctx, tx, protocol.Errorf(protocol.CodeConflict, "this passkey is registered already"),
			`INSERT INTO people_passkeys VALUES ($1, $2, $3, $4, $5, $6, $6) ON CONFLICT DO NOTHING`,
			id, string(c.Data.UserID), cmp.Or(protocol.Clean(label), "Passkey"), string(stored), int64(credential.Authenticator.SignCount), k.people.Now().Unix())
	})
}

// BeginSignIn starts a sign-in. It names nobody and stores nothing.
func (k *Passkeys) BeginSignIn() (options wire.PublicKeyCredentialRequestOptions, state string, err error) {
	assertion, data, err := k.rp.BeginDiscoverableLogin()
	if err != nil {
		return options, "", err
	}
	state, err = k.seal(wire.AssertCeremony, ceremony{Data: *data})
	return assertion.Response, state, err
}

// FinishSignIn checks a passkey's answer and starts a session.
func (k *Passkeys) FinishSignIn(ctx context.Context, state string, answer []byte) (token string, err error) {
	c, err := k.open(wire.AssertCeremony, state)
	if err != nil {
		return "", err
	}
	parsed, err := wire.ParseCredentialRequestResponseBytes(answer)
	if err != nil {
		return "", refused(err)
	}
	id := b64.EncodeToString(parsed.RawID)
	var person string
	if err := k.people.db.QueryRowContext(ctx, `SELECT person FROM people_passkeys WHERE id = $1`, id).Scan(&person); err != nil {
		return "", orRefusal(err, errUnknown)
	}
	who, err := k.people.user(ctx, person)
	if err != nil {
		return "", err
	}
	// WebAuthn 7.2 compares this flag only where backups are a matter of policy. The
	// library always does, which would lock out a passkey that has begun to be synced.
	for i := range who.credentials {
		who.credentials[i].Flags.BackupEligible = parsed.Response.AuthenticatorData.Flags.HasBackupEligible()
	}
	// The library checks that the answer's user handle is who's.
	if _, err := k.rp.ValidateDiscoverableLogin(func(_, _ []byte) (webauthn.User, error) { return who, nil }, c.Data, parsed); err != nil {
		return "", refused(err)
	}
	return k.people.conclude(ctx, c, id, func(tx *sql.Tx) error {
		// WebAuthn 7.2: a counter must grow, unless it stays 0, as a synced passkey's does.
		// Comparing in the statement makes that hold between replicas.
		return change(ctx, tx, errCounter, `UPDATE people_passkeys SET sign_count = $2, used_at = $3 WHERE id = $1 AND (sign_count < $2 OR sign_count = 0)`,
			id, int64(parsed.Response.AuthenticatorData.Counter), k.people.Now().Unix())
	})
}

func refused(err error) error {
	return protocol.Errorf(protocol.CodeBadSignature, "the passkey's answer was refused: %s", protocol.Clean(err.Error()))
}

// ceremony is what the server must remember between a challenge and its answer.
type ceremony struct {
	Data    webauthn.SessionData
	Expires int64
	Link    string `json:",omitempty"` // the token: its hash, like the sealing secret, is in any copy of the database
	Name    string `json:",omitempty"`
	First   bool   `json:",omitempty"`
}

func (k *Passkeys) seal(kind wire.CeremonyType, c ceremony) (string, error) {
	c.Expires = k.people.Now().Add(CeremonyLifetime).Unix()
	body, err := json.Marshal(c)
	return b64.EncodeToString(append(k.mac(kind, body), body...)), err
}

func (k *Passkeys) open(kind wire.CeremonyType, state string) (c ceremony, err error) {
	sealed, err := b64.DecodeString(state)
	if err != nil || len(sealed) < sha256.Size {
		return c, errCeremony
	}
	mac, body := sealed[:sha256.Size], sealed[sha256.Size:]
	if !hmac.Equal(mac, k.mac(kind, body)) || json.Unmarshal(body, &c) != nil || k.people.Now().Unix() >= c.Expires {
		return c, errCeremony
	}
	return c, nil
}

func (k *Passkeys) mac(kind wire.CeremonyType, body []byte) []byte {
	h := hmac.New(sha256.New, k.secret)
	h.Write([]byte(kind + "\x00"))
	h.Write(body)
	return h.Sum(nil)
}

// user is a person as the WebAuthn library sees one.
type user struct {
	id, name    string
	credentials []webauthn.Credential
}

func (u user) WebAuthnID() []byte                         { return []byte(u.id) }
func (u user) WebAuthnName() string                       { return u.name }
func (u user) WebAuthnDisplayName() string                { return u.name }
func (u user) WebAuthnCredentials() []webauthn.Credential { return u.credentials }

func (p *People) user(ctx context.Context, id string) (user, error) {
	who := user{id: id}
	rows, err := p.db.QueryContext(ctx, `SELECT p.name, k.credential FROM people p LEFT JOIN people_passkeys k ON k.person = p.id WHERE p.id = $1`, id)
	if err != nil {
		return who, err
	}
	defer rows.Close()
	for rows.Next() {
		var stored []byte
		if err := rows.Scan(&who.name, &stored); err != nil {
			return who, err
		}
		if stored == nil {
			continue
		}
		var credential webauthn.Credential
		if err := json.Unmarshal(stored, &credential); err != nil {
			return who, fmt.Errorf("reading a passkey of %s: %w", who.name, err)
		}
		who.credentials = append(who.credentials, credential)
	}
	if rows.Err() == nil && who.name == "" {
		return who, errUnknown
	}
	return who, rows.Err()
}
