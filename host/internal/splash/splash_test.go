package splash

import (
	"bufio"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

const words = "abstract accident acoustic announce argument artefact"

func TestShow(t *testing.T) {
	var console strings.Builder
	d := &Display{Console: Console{Name: "fleet-enrol", To: &console}, Plymouth: filepath.Join(t.TempDir(), "p")}
	d.Show(Screen{State: "Before Plymouth"})
	plymouth, err := net.Listen("unix", d.Plymouth)
	if err != nil {
		t.Fatal(err)
	}
	defer plymouth.Close()
	got := make(chan string, 2)
	go func() {
		for conn, err := plymouth.Accept(); err == nil; conn, err = plymouth.Accept() {
			message, _ := bufio.NewReader(conn).ReadString(0)
			got <- message
			_, _ = io.WriteString(conn, "\x06")
			conn.Close()
		}
	}()
	d.Show(Screen{State: "Waiting", Words: "a b", Device: "MAC x"})
	d.Show(Screen{State: "No|\x1b[2J\nway", Problem: true, Words: "a b", Device: "MAC x"})
	for _, want := range []string{"M\x02\x12Waiting|a b|MAC x\x00", "M\x02\x17!No  [2J way|a b|MAC x\x00"} {
		if message := <-got; message != want {
			t.Errorf("Plymouth got %q, want %q", message, want)
		}
	}
	d.Console.Logger().Info("link", "state", "up")
	if want := "<2>fleet-enrol: Before Plymouth\n<2>fleet-enrol: fingerprint: a b\n<2>fleet-enrol: MAC x\n<2>fleet-enrol: Waiting\n<2>fleet-enrol: No  [2J way\n" +
		"<5>fleet-enrol: level=INFO msg=link state=up\n"; console.String() != want {
		t.Errorf("the console got %q", &console)
	}
}

// No text can end plymouthd, displace the words or pose as them.
func FuzzMessage(f *testing.F) {
	f.Add(strings.Repeat("é", 200), strings.Repeat("世", 100), true)
	f.Add("!a|b\x00", "\xff|\n", false)
	f.Fuzz(func(t *testing.T, state, device string, problem bool) {
		m := Screen{State: state, Problem: problem, Words: words, Device: device}.message()
		fields := strings.Split(m, "|")
		if len(m) > 254 || len(fields) != 3 || fields[1] != words || !utf8.ValidString(m) ||
			strings.ContainsFunc(m, unicode.IsControl) || strings.HasPrefix(m, "!") != problem {
			t.Errorf("message %q", m)
		}
	})
}
