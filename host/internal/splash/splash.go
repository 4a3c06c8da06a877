// Package splash puts the state of the boot on the screen and the console.
//
// Take a [Display] from [System] and call [Display.Show] with the whole [Screen]
// each time it changes. Showing is best effort: a machine without Plymouth or a
// console boots all the same.
package splash

import (
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"time"
	"unicode"
)

// Screen is everything that the theme draws.
type Screen struct {
	State   string // what is happening or, with Problem, what went wrong and what to do
	Problem bool
	Words   string // the six words with spaces between, or ""
	Device  string // which machine this is, or ""
}

// Display shows screens. It is safe for concurrent use.
type Display struct {
	Name     string // begins each console line
	Plymouth string // address of plymouthd's socket
	Console  string // the kernel's log device

	mu   sync.Mutex
	last Screen
}

// System returns the machine's own display, for the command with the given name.
func System(name string) *Display {
	return &Display{Name: name, Plymouth: "@/org/freedesktop/plymouthd", Console: "/dev/kmsg"}
}

const (
	maxMessage = 254 // one byte more ends plymouthd
	maxDevice  = 70
	maxWords   = 6*8 + 5
	maxLine    = 900 // the kernel refuses longer log records
)

// Show replaces the screen. The console gets the lines that have changed, in
// full; Plymouth gets a state that is cut short if it must be.
func (d *Display) Show(s Screen) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if s.Words != "" && (s.Words != d.last.Words || s.Device != d.last.Device) {
		d.print("fingerprint: " + s.Words)
	}
	if s.Device != "" && (s.Words != d.last.Words || s.Device != d.last.Device) {
		d.print(s.Device)
	}
	if s.State != "" && s.State != d.last.State {
		d.print(s.State)
	}
	d.last = s
	d.send(s.message())
}

// message is "STATE|WORDS|DEVICE", with "!" before the state of a problem.
func (s Screen) message() string {
	rest := "|" + field(s.Words, maxWords) + "|" + field(s.Device, maxDevice)
	state := strings.TrimLeft(s.State, "!")
	if s.Problem {
		state = "!" + state
	}
	return field(state, maxMessage-len(rest)) + rest
}

// field makes text safe for the theme and a terminal, in at most limit bytes.
func field(text string, limit int) string {
	text = strings.Map(func(r rune) rune {
		if r == '|' || !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
	if len(text) > limit {
		return strings.ToValidUTF8(text[:limit-3], "") + "..."
	}
	return text
}

// print writes at the level "critical", which reaches the console under "quiet".
func (d *Display) print(line string) {
	Log{Path: d.Console, Level: 2}.line(d.Name + ": " + line)
}

func (d *Display) send(message string) {
	conn, err := net.DialTimeout("unix", d.Plymouth, time.Second)
	if err != nil {
		return
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(3 * time.Second))
	if _, err := conn.Write(append([]byte{'M', 2, byte(len(message) + 1)}, message+"\x00"...)); err == nil {
		_, _ = conn.Read(make([]byte, 1)) // the acknowledgement keeps screens in order
	}
}

// Log writes lines to the kernel's log. Unlike the journal, that cannot block
// on a root disk that is out of reach.
type Log struct {
	Path  string
	Level int // a syslog level
}

// Write logs p as one line. It never fails.
func (l Log) Write(p []byte) (int, error) {
	l.line(strings.TrimSpace(string(p)))
	return len(p), nil
}

// line opens the device each time, because the kernel limits the rate of each open file.
func (l Log) line(text string) {
	if f, err := os.OpenFile(l.Path, os.O_WRONLY|os.O_APPEND, 0); err == nil {
		fmt.Fprintf(f, "<%d>%s\n", l.Level, field(text, maxLine))
		f.Close()
	}
}
