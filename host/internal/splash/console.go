package splash

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
)

// Console writes lines to the kernel's log. Unlike the journal, that cannot block
// on a root disk that is out of reach. systemd lifts its limit on the rate of lines.
type Console struct {
	Name string    // begins each line
	To   io.Writer // /dev/kmsg
}

const (
	critical = 2 // reaches the console under "quiet"
	notice   = 5
	maxLine  = 900 // the kernel refuses longer records
)

// Logger returns a logger whose lines stay off a quiet console.
func (c Console) Logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(c, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey { // the kernel adds its own
				return slog.Attr{}
			}
			return a
		},
	}))
}

// Write logs p as one line. It never fails.
func (c Console) Write(p []byte) (int, error) {
	c.line(notice, strings.TrimSpace(string(p)))
	return len(p), nil
}

func (c Console) line(level int, text string) {
	fmt.Fprintf(c.To, "<%d>%s\n", level, field(c.Name+": "+text, maxLine))
}
