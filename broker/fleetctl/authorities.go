package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"fleetidentity/broker/fleetctl/internal/backup"
	"fleetidentity/broker/fleetctl/internal/feedfile"
	"fleetidentity/broker/fleetctl/internal/stepconfig"
	"fleetidentity/broker/internal/issuer"
	"fleetidentity/broker/internal/statedir"
	"fleetidentity/internal/adminclient"
	"fleetidentity/internal/atomicfile"
	"fleetidentity/internal/protocol"
	"fleetidentity/internal/trust"
)

// authorities is the CAs of a broker's folder, oldest first.
type authorities struct {
	dir string
	all []*issuer.CA
}

func (s *authorities) folder(number int) string {
	return filepath.Join(s.dir, issuer.Folder, strconv.Itoa(number))
}

func (s *authorities) next() int { return s.all[len(s.all)-1].Number + 1 }

func (s *authorities) find(cert *x509.Certificate) *issuer.CA {
	for _, ca := range s.all {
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

func (s *authorities) addBuiltin(chainFile, keyFile string) error {
	if chainFile == "" && keyFile == "" {
		return issuer.Create(s.folder(s.next()), "Fleet Identity CA", time.Now(), time.Now().Add(issuer.BuiltinLifetime))
	}
	if chainFile == "" || keyFile == "" {
		return usagef("--chain and --key go together")
	}
	pair, err := tls.LoadX509KeyPair(chainFile, keyFile)
	if err != nil {
		return err
	}
	key, ok := pair.PrivateKey.(*ecdsa.PrivateKey)
	if !ok || key.Curve != elliptic.P256() {
		return fmt.Errorf("%s is not a P-256 key", keyFile)
	}
	chain, err := stepconfig.Chain(trust.EncodePEM(pair.Certificate...))
	if err != nil {
		return fmt.Errorf("%s: %w", chainFile, err)
	}
	if ca := s.find(chain[0]); ca != nil {
		return fmt.Errorf("this is already CA %d", ca.Number)
	}
	return issuer.WriteFolder(s.folder(s.next()), map[string][]byte{issuer.ChainFile: chainPEM(chain), issuer.KeyFile: issuer.KeyPEM(key)})
}

var errHeld = errors.New("the broker is held after a restore, so it may not know every host that uses a CA")

// checkUnused reads the journal itself, so that it works with the broker stopped.
func (s *authorities) checkUnused(cas []*issuer.CA) error {
	if len(cas) == 0 {
		return nil
	}
	if _, err := os.Stat(filepath.Join(s.dir, statedir.HoldFile)); err == nil {
		return errHeld
	}
	segments, err := fs.Glob(os.DirFS(s.dir), backup.Segments)
	uses := map[string]string{} // the CA of each active host
	var at adminclient.Cursor
	for _, name := range segments {
		if err != nil {
			break
		}
		at, err = feedfile.Scan(filepath.Join(s.dir, name), at, func(r adminclient.Record) error {
			if err := r.Decode(); err != nil {
				return err
			}
			switch e := r.Event; {
			case e.Host != nil && e.Host.State == protocol.StateActive:
				uses[e.Host.ID] = e.Host.CA
			case e.Host != nil:
				delete(uses, e.Host.ID)
			case e.Renewal != nil && uses[e.HostID] != "":
				uses[e.HostID] = e.Renewal.CA
			}
			return nil
		})
	}
	counts := map[string]int{}
	for _, id := range uses {
		counts[id]++
	}
	for _, ca := range cas {
		if n := counts[ca.ID]; err == nil && n > 0 {
			err = fmt.Errorf("CA %d is still used by %s", ca.Number, plural(n, "active host"))
		}
	}
	return err
}

func (s *authorities) remove(cas []*issuer.CA) error {
	for _, ca := range cas {
		if err := os.Rename(s.folder(ca.Number), fmt.Sprintf("%s-removed-%d", s.folder(ca.Number), time.Now().Unix())); err != nil {
			return err
		}
	}
	return atomicfile.SyncDir(filepath.Join(s.dir, issuer.Folder))
}
