// Package statedir lays out a broker's folder. [Init] makes one; [ReadConfig] and
// [OpenAdminCA] read it. The fleet's CAs in it belong to package issuer.
package statedir

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"fleetidentity/broker/internal/issuer"
	"fleetidentity/internal/atomicfile"
	"fleetidentity/internal/protocol"
)

// Names in a broker's folder.
const (
	ConfigFile    = "broker.json"
	AdminCAFolder = "admin-ca"
	AdminFolder   = "admin" // the first credential
	JournalFolder = "journal"
	ServerFile    = "tls/broker.pem" // the public listener's key and chain
	HoldFile      = "RESTORED"       // while it exists, the broker signs nothing
)

// Version is the format of the folder.
const Version = 1

// Config is the content of [ConfigFile].
type Config struct {
	Version int      `json:"version"`
	Names   []string `json:"names"`  // of the broker's certificates
	Secret  []byte   `json:"secret"` // the source of nonces and attestation secrets
}

// Init makes a broker's folder. If the folder already has a CA, that CA is kept
// and the broker starts held, because the CA may have signed hosts that the new
// journal does not know.
func Init(dir string, names []string, now time.Time) (held bool, err error) {
	if len(names) == 0 {
		return false, errors.New("the broker needs a name: the host name or address that hosts will use")
	}
	if err := issuer.CheckServerNames(names); err != nil {
		return false, err
	}
	in := func(name string) string { return filepath.Join(dir, name) }
	if exists(in(ConfigFile)) {
		return false, fmt.Errorf("%s already holds a broker; nothing was changed", dir)
	}
	if held = exists(in(issuer.Folder)); held {
		err = atomicfile.Write(in(HoldFile), nil, 0o600)
	} else {
		err = issuer.Create(in(issuer.Folder+"/1"), "Fleet Identity CA", now, now.Add(issuer.BuiltinLifetime))
	}
	if err == nil && !exists(in(AdminCAFolder)) {
		err = issuer.Create(in(AdminCAFolder), "Fleet Identity admin CA", always, never)
	}
	if err == nil && !exists(in(AdminFolder)) {
		err = WriteCredential(dir, in(AdminFolder), protocol.Admin{Name: "admin", Role: protocol.RoleAdmin})
	}
	if err := errors.Join(err, issuer.WriteBundle(dir), os.MkdirAll(in(JournalFolder), 0o700)); err != nil {
		return false, err
	}
	// Written last: its presence says that the folder is complete.
	config := Config{Version: Version, Names: names, Secret: make([]byte, 32)}
	rand.Read(config.Secret)
	data, err := json.MarshalIndent(config, "", "  ")
	if err != nil {
		return false, err
	}
	return held, atomicfile.Write(in(ConfigFile), append(data, '\n'), 0o600)
}

// ReadConfig reads a folder that [Init] made.
func ReadConfig(dir string) (Config, error) {
	var config Config
	path := filepath.Join(dir, ConfigFile)
	data, err := os.ReadFile(path)
	if os.IsNotExist(err) {
		return config, fmt.Errorf("%s holds no broker; run fleet-broker init first", dir)
	} else if err != nil {
		return config, err
	}
	if err := json.Unmarshal(data, &config); err != nil {
		return config, fmt.Errorf("%s: %w", path, err)
	}
	if config.Version != Version {
		return config, fmt.Errorf("%s has format version %d, and this broker reads version %d", path, config.Version, Version)
	}
	if len(config.Names) == 0 || len(config.Secret) != 32 {
		return config, fmt.Errorf("%s needs names and a 32-byte secret", path)
	}
	return config, issuer.CheckServerNames(config.Names)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
