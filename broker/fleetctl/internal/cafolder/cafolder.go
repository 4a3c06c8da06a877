// Package cafolder changes the CAs in a broker's folder, whether or not the broker runs.
//
// [Open] the folder, add or remove, and [Folder.Publish]. The broker reads its CAs when it starts.
package cafolder

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"fleetidentity/broker/internal/issuer"
	"fleetidentity/broker/internal/owner"
	"fleetidentity/internal/atomicfile"
	"fleetidentity/internal/trust"
)

// Folder is the CAs of a broker's folder, as they were when it was opened.
type Folder struct {
	dir string
	All []*issuer.CA // oldest first
}

// Open reads the CAs of the broker's folder dir.
func Open(dir string) (*Folder, error) {
	all, err := issuer.Load(dir)
	if err != nil {
		return nil, fmt.Errorf("%s is not a broker's folder that you can read: %w", dir, err)
	}
	return &Folder{dir, all}, nil
}

// Publish writes the bundle for images, and lets the broker read what root has written.
func (f *Folder) Publish() error {
	return cmp.Or(issuer.WriteBundle(f.dir), owner.MatchFolder(f.dir))
}

func (f *Folder) path(number int) string {
	return filepath.Join(f.dir, issuer.Folder, strconv.Itoa(number))
}

func (f *Folder) next() string { return f.path(f.All[len(f.All)-1].Number + 1) }

// Find returns the CA that issues with cert's key, or nil.
func (f *Folder) Find(cert *x509.Certificate) *issuer.CA {
	for _, ca := range f.All {
		if ca.ID == trust.KeyID(cert.RawSubjectPublicKeyInfo) {
			return ca
		}
	}
	return nil
}

func chainPEM(chain []*x509.Certificate) (text []byte) {
	for _, cert := range chain {
		text = append(text, trust.EncodePEM(cert.Raw)...)
	}
	return text
}

// AddRoot adds a built-in CA with a new root.
func (f *Folder) AddRoot() error {
	return issuer.Create(f.next(), "Fleet Identity CA", time.Now(), time.Now().Add(issuer.BuiltinLifetime))
}

// AddOwn adds a built-in CA that signs with a site's own intermediate.
func (f *Folder) AddOwn(chainFile, keyFile string) error {
	pair, err := tls.LoadX509KeyPair(chainFile, keyFile)
	if err != nil {
		return fmt.Errorf("%s and %s are not a PEM chain, the issuing certificate first, and its unencrypted key: %w", chainFile, keyFile, err)
	}
	key, ok := pair.PrivateKey.(*ecdsa.PrivateKey)
	if !ok || key.Curve != elliptic.P256() {
		return fmt.Errorf("%s is not a P-256 key", keyFile)
	}
	chain, err := ParseChain(trust.EncodePEM(pair.Certificate...))
	if err != nil {
		return fmt.Errorf("%s: %w", chainFile, err)
	}
	if ca := f.Find(chain[0]); ca != nil {
		return fmt.Errorf("this is already CA %d", ca.Number)
	}
	return issuer.WriteFolder(f.next(), map[string][]byte{issuer.ChainFile: chainPEM(chain), issuer.KeyFile: issuer.KeyPEM(key)})
}

// ProvisionerKey returns the key with which the broker asks the step-ca that
// issues with cert: the one in use, or else a new one.
func (f *Folder) ProvisionerKey(cert *x509.Certificate) (*ecdsa.PrivateKey, error) {
	known := f.Find(cert)
	if known == nil {
		return issuer.NewKey(), nil
	}
	if _, builtin := known.Issuer.(*issuer.Builtin); builtin {
		return nil, fmt.Errorf("step-ca's certificate is already that of built-in CA %d", known.Number)
	}
	return issuer.ReadKey(filepath.Join(f.path(known.Number), issuer.KeyFile))
}

// PutStepCA adds a step-ca, or brings the folder of a known one up to date.
func (f *Folder) PutStepCA(chain []*x509.Certificate, key *ecdsa.PrivateKey, url string) error {
	settings, err := json.Marshal(issuer.StepCAConfig{URL: url})
	if err != nil {
		return err
	}
	files := map[string][]byte{issuer.ChainFile: chainPEM(chain), issuer.KeyFile: issuer.KeyPEM(key), issuer.StepCAFile: settings}
	known := f.Find(chain[0])
	if known == nil {
		return issuer.WriteFolder(f.next(), files)
	}
	for name, data := range files {
		err = cmp.Or(err, atomicfile.Write(filepath.Join(f.path(known.Number), name), data, 0o600))
	}
	return err
}

// Remove renames the CAs' folders, so that it can be undone.
func (f *Folder) Remove(cas []*issuer.CA) error {
	for _, ca := range cas {
		if err := os.Rename(f.path(ca.Number), fmt.Sprintf("%s-removed-%d", f.path(ca.Number), time.Now().Unix())); err != nil {
			return err
		}
	}
	return atomicfile.SyncDir(filepath.Join(f.dir, issuer.Folder))
}
