// Manual writes the man pages and shell completions of some commands.
//
//	manual BIN SHARE VERSION COMMAND...
//
// It runs the commands in the folder BIN. SHARE is laid out like /usr/share.
package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"log"
	"os"
	"path/filepath"

	"fleetidentity/packaging/helptext"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 5 {
		log.Fatal("usage: manual BIN SHARE VERSION COMMAND...")
	}
	for _, name := range os.Args[4:] {
		command, err := helptext.Read(os.Args[1], name)
		if err == nil {
			err = write(os.Args[2], command, os.Args[3])
		}
		if err != nil {
			log.Fatal(err)
		}
	}
}

func write(share string, command *helptext.Command, version string) error {
	files, err := completions(command)
	if err != nil {
		return err
	}
	pages := map[string]string{}
	if err := addPages(pages, command, nil, version); err != nil {
		return err
	}
	for name, page := range pages {
		var packed bytes.Buffer
		zip, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression) // the level is valid
		_, _ = zip.Write([]byte(page))                               // a buffer takes all
		zip.Close()
		files["man/man1/"+name+".1.gz"] = packed.String()
	}
	for name, content := range files {
		path := filepath.Join(share, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644))
	}
	return err
}
