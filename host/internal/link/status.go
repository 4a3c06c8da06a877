package link

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"text/tabwriter"
	"time"

	"fleetidentity/host/internal/status"
	"fleetidentity/internal/protocol"
)

// printStatus is the command status.
func printStatus(out io.Writer, path string, asJSON bool) int {
	s, err := status.Read(path)
	if errors.Is(err, os.ErrNotExist) {
		err = fmt.Errorf("this machine did not boot through fleet-link: %w", err)
	}
	if err != nil {
		return exit(err)
	}
	if asJSON {
		data, _ := json.MarshalIndent(s, "", "  ") // it came from JSON
		fmt.Fprintf(out, "%s\n", data)
	} else {
		protection := "none"
		if s.MACsec {
			protection = "802.1X and MACsec"
		} else if s.Dot1X {
			protection = "802.1X, not encrypted"
		}
		w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
		fmt.Fprintf(w, "state\t%s since %s\ndetail\t%s\nprotection\t%s\nport\t%s %s\naddress\t%s %s\nhostnqn\t%s\n",
			s.State, s.Since.Format(time.RFC3339), protocol.Clean(s.Detail), protection, s.Port, s.MAC, s.Address, s.Interface, s.HostNQN)
		w.Flush()
	}
	if s.State != status.Up {
		return exitDown
	}
	return 0
}
