// Package splash puts the state of the boot on the screen and the console.
//
// Take a [Display] from [System] and call [Display.Show] with the whole [Screen]
// each time it changes. Showing is best effort: a machine without Plymouth or a
// console boots all the same.
package splash

import (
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
	Console  Console
	Plymouth string // address of plymouthd's socket

	mu   sync.Mutex
	last Screen
}

// New returns the display of the machine's Plymouth, which obeys root alone, and of console.
func New(console Console) *Display {
	return &Display{Console: console, Plymouth: "@/org/freedesktop/plymouthd"}
}

// System is New with the kernel's log as the console, for the command with the given name.
func System(name string) *Display {
	kmsg, _ := os.OpenFile("/dev/kmsg", os.O_WRONLY, 0) // a nil file only fails each write
	return New(Console{Name: name, To: kmsg})
}

const (
	maxMessage = 254 // one byte more ends plymouthd
	maxDevice  = 70
	maxWords   = 6*8 + 5
)

// Show replaces the screen. The console gets the lines that have changed, in
// full; Plymouth gets a state that is cut short if it must be.
func (d *Display) Show(s Screen) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if s.Words != "" && (s.Words != d.last.Words || s.Device != d.last.Device) {
		d.Console.line(critical, "fingerprint: "+s.Words)
	}
	if s.Device != "" && (s.Words != d.last.Words || s.Device != d.last.Device) {
		d.Console.line(critical, s.Device)
	}
	if s.State != "" && s.State != d.last.State {
		d.Console.line(critical, s.State)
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
