// Command control is the VM bench's way into a guest: it runs the shell scripts
// that arrive on a virtio serial port. Only the bench's own images hold it.
//
// Each line in is a JSON string, the script. Each line out is a JSON object with
// its Output and Status; the first, unasked, says that the guest is listening.
package main

import (
	"encoding/json"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

func main() {
	ports, _ := filepath.Glob("/dev/vport*")
	if len(ports) == 0 {
		log.Fatal("no virtio serial port")
	}
	port, err := os.OpenFile(ports[0], os.O_RDWR, 0)
	if err != nil {
		log.Fatal(err)
	}
	in, out := json.NewDecoder(port), json.NewEncoder(port)
	var result struct {
		Output string
		Status int
	}
	for {
		if err := out.Encode(result); err != nil {
			log.Fatal(err)
		}
		var script string
		if err := in.Decode(&script); err != nil {
			log.Fatal(err)
		}
		cmd := exec.Command("/bin/sh", "-ec", script)
		cmd.WaitDelay = time.Second // a script may leave a process behind
		output, err := cmd.CombinedOutput()
		if cmd.ProcessState == nil {
			output = []byte(err.Error())
		}
		result.Output, result.Status = string(output), cmd.ProcessState.ExitCode()
	}
}
