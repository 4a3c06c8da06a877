package stepconfig

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"fleetidentity/broker/internal/issuer"
)

// simtest/blackbox runs a real step-ca on what this package writes.

func read(t *testing.T, settings string) (*Config, error) {
	path := filepath.Join(t.TempDir(), "ca.json")
	if err := os.WriteFile(path, []byte(`{"root": "r", "crt": "c", "db": {}, `+settings+`}`), 0o600); err != nil {
		t.Fatal(err)
	}
	return Read(path)
}

func TestAStepCAThatWouldNotServeIsRefused(t *testing.T) {
	for settings, want := range map[string]string{
		`"db": null`:                       `no "db"`,
		`"crt": ""`:                        "not step-ca's ca.json",
		`"authority": {"type": "SoftCAS"}`: "",
		`"crt": "", "authority": {"type": "stepcas"}`:                                 "cannot make a CRL",
		`"authority": {"enableAdmin": true}`:                                          "enableAdmin",
		`"authority": {"deploymentType": "linked"}`:                                   "linked CA",
		`"authority": {"policy": {"x509": {"allow": {"dns": ["*.example.org"]}}}}`:    "policy",
		`"authority": {"policy": {"x509": {"deny": {"uri": ["example.org"]}}}}`:       "policy",
		`"authority": {"policy": {"ssh": {"user": {"allow": {"principal": ["*"]}}}}}`: "",
	} {
		if _, err := read(t, settings); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}

func TestAnIPv6AddressMayHaveBrackets(t *testing.T) {
	for _, name := range []string{"::1", "[::1]"} {
		config, err := read(t, `"dnsNames": ["`+name+`"]`)
		if err == nil {
			_, err = config.Provision("https://[::1]:9000", issuer.NewKey())
		}
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
