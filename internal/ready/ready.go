// Package ready lets a server's unit have Type=notify, so that `systemctl start`
// returns once the server answers, and fails if it never does. Call [Tell] when
// every listener is open.
package ready

import (
	"net"
	"os"
)

// Tell does nothing unless systemd started the process. If the message is lost,
// systemd reports that the start timed out.
func Tell() {
	if conn, err := net.Dial("unixgram", os.Getenv("NOTIFY_SOCKET")); err == nil {
		_, _ = conn.Write([]byte("READY=1"))
		conn.Close()
	}
}
