// Package stepconfig sets a step-ca up to sign for the broker.
//
// [Read] its ca.json, take the [Config.Certificates] for the broker, [Config.Provision]
// it with the broker's key, and [Config.Save] it. Settings that the fleet has no
// stake in are kept as they are.
package stepconfig

import (
	"bytes"
	"crypto/ecdsa"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"fleetidentity/broker/internal/issuer"
	"fleetidentity/broker/internal/owner"
	"fleetidentity/internal/atomicfile"
)

type object = map[string]any

// Config is step-ca's ca.json.
type Config struct {
	path     string
	original []byte
	tree     object
}

// Read reads the file at path, and fails if the broker could not use this step-ca.
func Read(path string) (*Config, error) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	c := &Config{path: path}
	if c.original, err = os.ReadFile(path); err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(c.original))
	decoder.UseNumber()
	if err := decoder.Decode(&c.tree); err != nil {
		return nil, fmt.Errorf("%s is not step-ca's ca.json: %w", path, err)
	}
	if why := c.unfit(); why != "" {
		return nil, fmt.Errorf("%s %s", path, why)
	}
	return c, nil
}

// unfit says why this step-ca would not start, or not do as the broker asks.
func (c *Config) unfit() string {
	authority := func(keys ...string) any {
		value := c.tree["authority"]
		for _, key := range keys {
			section, _ := value.(object)
			value = section[key]
		}
		return value
	}
	backend, _ := authority("type").(string)
	deployment, _ := authority("deploymentType").(string)
	switch {
	case backend != "" && !strings.EqualFold(backend, "softcas"):
		return fmt.Sprintf("is that of a registration authority (%s), which cannot make a CRL", backend)
	case len(c.texts("root")) == 0 || len(c.texts("crt")) == 0:
		return `is not step-ca's ca.json: it lacks "root" or "crt"`
	case c.tree["db"] == nil:
		return `has no "db", without which step-ca cannot revoke`
	case strings.EqualFold(deployment, "linked"):
		return "is that of a linked CA, which would ignore the provisioners in it; use a standalone one"
	case authority("enableAdmin") == true:
		return `has "enableAdmin", so step-ca would ignore the provisioners in it; set it to false`
	case authority("policy", "x509", "allow") != nil || authority("policy", "x509", "deny", "uri") != nil:
		// step-ca matches a URI by its host, and a URN has none.
		return `has an X.509 "policy", under which step-ca refuses a host's name, urn:fleet:host:ID; remove it`
	}
	return ""
}

// section returns the object at key, which it makes if there is none.
func (c *Config) section(key string) object {
	section, ok := c.tree[key].(object)
	if !ok {
		section = object{}
		c.tree[key] = section
	}
	return section
}

// texts reads a setting that is a string or a list of them.
func (c *Config) texts(key string) (texts []string) {
	values, ok := c.tree[key].([]any)
	if !ok {
		values = []any{c.tree[key]}
	}
	for _, value := range values {
		if text, ok := value.(string); ok && text != "" {
			texts = append(texts, text)
		}
	}
	return texts
}

// Certificates returns step-ca's certificates as PEM, the issuing one first.
func (c *Config) Certificates() ([]byte, error) {
	var all []byte
	for _, name := range slices.Concat(c.texts("crt"), c.texts("root")) {
		// step-ca goes by its working directory. fleet-step-ca.service makes that the folder above config.
		if !filepath.IsAbs(name) {
			name = filepath.Join(filepath.Dir(c.path), "..", name)
		}
		data, err := os.ReadFile(name)
		if err != nil {
			return nil, err
		}
		all = append(append(all, data...), '\n')
	}
	return all, nil
}

// Provision gives step-ca the broker's two provisioners and a CRL. It returns
// the names of the other provisioners.
func (c *Config) Provision(caURL string, key *ecdsa.PrivateKey) (others []string, err error) {
	u, err := url.Parse(caURL)
	if err != nil || u.Scheme != "https" || u.Host == "" || u.Path != "" || u.RawQuery != "" {
		return nil, fmt.Errorf("%q is not step-ca's address: it looks like https://HOST:PORT", caURL)
	}
	if names := c.texts("dnsNames"); !slices.Contains(names, u.Hostname()) && !slices.Contains(names, "["+u.Hostname()+"]") {
		return nil, fmt.Errorf(`step-ca answers only to its "dnsNames" (%s), and not to %s`, strings.Join(names, ", "), u.Hostname())
	}
	point, err := key.PublicKey.Bytes()
	if err != nil {
		return nil, err
	}
	// Only the public half: step-ca serves a provisioner's key to anyone.
	b64 := base64.RawURLEncoding.EncodeToString
	jwk := object{"use": "sig", "kty": "EC", "crv": "P-256", "alg": "ES256", "kid": issuer.ProvisionerKeyID(key), "x": b64(point[1:33]), "y": b64(point[33:])}

	// Every leaf names idpURL, and OpenSSL refuses one that names another CRL
	// than the list does. So once set, it must never change.
	crl := c.section("crl")
	idp, _ := crl["idpURL"].(string)
	if idp == "" {
		idp = caURL + "/1.0/crl"
	}
	crl["enabled"], crl["generateOnRevoke"], crl["idpURL"] = true, true, idp
	crl["cacheDuration"], crl["renewPeriod"] = issuer.CRLLifetime.String(), "24h"

	provisioner := func(name, usage, sans string) object {
		template := `{"subject": {"commonName": {{ toJson .Token.sub }}}, ` + sans +
			` "keyUsage": ["digitalSignature"], "extKeyUsage": ["` + usage + `"], "crlDistributionPoints": [` + strconv.Quote(idp) + `]}`
		return object{
			"type": "JWK", "name": name, "key": jwk, "options": object{"x509": object{"template": template}},
			// Without disableRenewal a revoked host could renew, or rekey, around the broker. So it
			// could with a certificate that step-ca's database has lost, unless an extension names its provisioner.
			"claims": object{
				"minTLSCertDuration": "1s", "defaultTLSCertDuration": "720h", "maxTLSCertDuration": "8784h",
				"disableRenewal": true, "disableSmallstepExtensions": false, "enableSSHCA": false,
			},
		}
	}
	authority := c.section("authority")
	kept, _ := authority["provisioners"].([]any)
	kept = slices.DeleteFunc(kept, func(p any) bool {
		settings, _ := p.(object)
		name, _ := settings["name"].(string)
		ours := name == issuer.HostProvisioner || name == issuer.ServerProvisioner
		if !ours {
			others = append(others, name)
		}
		return ours
	})
	authority["provisioners"] = append(kept,
		// .SANs would not do for a host: without any, step-ca puts the subject there.
		provisioner(issuer.HostProvisioner, "clientAuth", `{{ if .Token.sans }}"uris": {{ toJson .Token.sans }},{{ end }}`),
		provisioner(issuer.ServerProvisioner, "serverAuth", `"sans": {{ toJson .SANs }},`))
	return others, nil
}

// Save replaces the file, with its mode and owner. It returns the path of the
// copy that it kept, or "" if nothing changed.
func (c *Config) Save() (kept string, err error) {
	data, err := json.MarshalIndent(c.tree, "", "\t")
	if data = append(data, '\n'); err != nil || bytes.Equal(data, c.original) {
		return "", err
	}
	info, err := os.Stat(c.path)
	if err != nil {
		return "", err
	}
	for n := 1; !errors.Is(err, os.ErrNotExist); n++ {
		kept = fmt.Sprintf("%s.before-fleet.%d", c.path, n)
		if _, err = os.Lstat(kept); err != nil && !errors.Is(err, os.ErrNotExist) {
			return "", err
		}
	}
	if err := atomicfile.Write(kept, c.original, info.Mode().Perm()); err != nil {
		return "", err
	}
	if err := atomicfile.Write(c.path, data, info.Mode().Perm()); err != nil {
		return "", err
	}
	return kept, owner.Match(filepath.Dir(c.path), filepath.Base(c.path), info)
}
