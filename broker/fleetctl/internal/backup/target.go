package backup

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"fleetidentity/broker/internal/statedir"
)

// CheckTarget fails unless a backup of the folder dir may be written at path. A
// timer goes on running after a disaster, and must not replace the only copy of
// the old CA's key with a backup of a broker that was made anew.
func CheckTarget(path, dir string) error {
	config, err := statedir.ReadConfig(dir)
	if err != nil {
		return err
	}
	stat, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		_, err = os.Stat(filepath.Dir(path))
		return err
	case err != nil:
		return err
	case !stat.Mode().IsRegular():
		return fmt.Errorf("%s is not a plain file; name the file to write", path)
	case stat.Size() == 0:
		return nil
	}
	old, err := configIn(path)
	if err == nil && !bytes.Equal(old.Secret, config.Secret) {
		err = errors.New("it is the backup of another broker")
	}
	if _, absent := os.Stat(filepath.Join(dir, statedir.HoldFile)); err == nil && absent == nil {
		err = errors.New("the broker is held after a restore, so this backup may be the newer")
	}
	if err != nil {
		return fmt.Errorf("%s was left alone: %w; name another file", path, err)
	}
	return nil
}

func configIn(path string) (config statedir.Config, err error) {
	f, err := os.Open(path)
	if err != nil {
		return config, err
	}
	defer f.Close()
	plain, stop := inflate(f)
	defer stop()
	archive, _, err := open(plain)
	if err != nil {
		return config, err
	}
	for {
		header, err := next(archive)
		if err != nil {
			return config, damaged(err)
		}
		if header.Name == statedir.ConfigFile {
			err = json.NewDecoder(archive).Decode(&config)
			return config, err
		}
	}
}
