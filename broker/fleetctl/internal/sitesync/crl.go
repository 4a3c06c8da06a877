// Package sitesync writes what a site's RADIUS server and storage target need
// from the broker: [WriteCRL] and [Target.Allow]. Both keep what is there rather than
// replace it with something doubtful, because a mistake shuts the whole fleet out.
package sitesync

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"fleetidentity/internal/atomicfile"
	"fleetidentity/internal/trust"
)

// CRLFile holds the CAs and their CRLs, for OpenSSL's -CAfile. The same folder
// holds them one a file, named by hash, for -CApath.
const CRLFile = "ca-crl.pem"

// clockSlack is how far ahead of this machine's clock a CRL may be dated.
const clockSlack = time.Minute

// A store is CA certificates and CRLs.
type store struct {
	cas  []*x509.Certificate
	crls []*x509.RevocationList
}

func parseStore(text []byte) (s store, err error) {
	if s.cas, err = trust.DecodePEM(text); err != nil {
		return store{}, err
	}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "X509 CRL" {
			crl, err := x509.ParseRevocationList(block.Bytes)
			if err != nil {
				return store{}, err
			}
			s.crls = append(s.crls, crl)
		}
	}
	return s, nil
}

// crlOf returns the CRL that ca signed, or nil.
func (s store) crlOf(ca *x509.Certificate) *x509.RevocationList {
	for _, crl := range s.crls {
		if bytes.Equal(crl.RawIssuer, ca.RawSubject) && crl.CheckSignatureFrom(ca) == nil {
			return crl
		}
	}
	return nil
}

// check fails unless s is fit to replace old.
func (s store) check(old store, now time.Time) error {
	signed := 0
	for _, ca := range s.cas {
		crl, before := s.crlOf(ca), old.crlOf(ca)
		// A certificate that vouches for another in the bundle need not issue leaves.
		parent := slices.ContainsFunc(s.cas, func(c *x509.Certificate) bool { return !c.Equal(ca) && c.CheckSignatureFrom(ca) == nil })
		switch name := ca.Subject.CommonName; {
		case crl == nil && parent:
			continue
		case crl == nil:
			return fmt.Errorf("there is no CRL that %s signed", name)
		case now.After(crl.NextUpdate):
			return fmt.Errorf("the CRL of %s went stale on %s", name, crl.NextUpdate.Format(time.DateTime))
		case crl.ThisUpdate.After(now.Add(clockSlack)):
			return fmt.Errorf("the CRL of %s is dated %s, in the future; check both clocks", name, crl.ThisUpdate.Format(time.DateTime))
		case before != nil && before.ThisUpdate.Before(now.Add(clockSlack)) && older(crl, before):
			return fmt.Errorf("the CRL of %s is older than the one in place", name)
		}
		signed++
	}
	if signed < len(s.crls) {
		return errors.New("a CRL is signed by none of the fleet's CAs")
	}
	return nil
}

func older(a, b *x509.RevocationList) bool {
	if a.ThisUpdate.Equal(b.ThisUpdate) && a.Number != nil && b.Number != nil {
		return a.Number.Cmp(b.Number) < 0
	}
	return a.ThisUpdate.Before(b.ThisUpdate)
}

// hashed returns the files of s under the names that OpenSSL looks for.
func (s store) hashed() (map[string][]byte, error) {
	files := map[string][]byte{}
	var failed error
	add := func(subject []byte, kind string, block *pem.Block) {
		hash, err := nameHash(subject)
		failed = errors.Join(failed, err)
		content := pem.EncodeToMemory(block)
		for n := 0; ; n++ {
			if name := fmt.Sprintf("%08x.%s%d", hash, kind, n); files[name] == nil || bytes.Equal(files[name], content) {
				files[name] = content
				return
			}
		}
	}
	for _, ca := range s.cas {
		add(ca.RawSubject, "", &pem.Block{Type: "CERTIFICATE", Bytes: ca.Raw})
	}
	for _, crl := range s.crls {
		add(crl.RawIssuer, "r", &pem.Block{Type: "X509 CRL", Bytes: crl.Raw})
	}
	return files, failed
}

// WriteCRL brings dir in step with the broker's CA bundle and CRLs, both PEM, and
// reports whether [CRLFile] changed. Of the other files it removes only its own.
func WriteCRL(dir string, cas, crls []byte, now time.Time) (changed bool, err error) {
	path, content := filepath.Join(dir, CRLFile), slices.Concat(cas, crls)
	before, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	old, _ := parseStore(before) // a damaged file is as good as none
	fresh, err := parseStore(content)
	if err == nil {
		err = fresh.check(old, now)
	}
	if err != nil {
		return false, fmt.Errorf("%s is unchanged: %w", path, err)
	}
	files, err := fresh.hashed()
	if err != nil {
		return false, err
	}
	for name, data := range files {
		if err := update(filepath.Join(dir, name), data); err != nil {
			return false, err
		}
	}
	stale, _ := old.hashed()
	for name := range stale {
		if files[name] == nil {
			if err := os.RemoveAll(filepath.Join(dir, name)); err != nil {
				return false, err
			}
		}
	}
	// Last, because it is the record of which hashed files are ours.
	return !bytes.Equal(before, content), update(path, content)
}

func update(path string, data []byte) error {
	if present, err := os.ReadFile(path); err == nil && bytes.Equal(present, data) {
		return nil
	}
	return atomicfile.Write(path, data, 0o644)
}
