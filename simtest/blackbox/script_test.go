// Package blackbox runs the real binaries through the sessions in testdata, one a
// feature. Those in testdata/real need swtpm, step-ca, nginx and OpenSSL.
//
// Beside testscript's own commands, a session has these:
//
//	fleetctl ARG...          run it; $FLEETCTL_URL and $FLEETCTL_CREDS are set
//	broker [FLAG...]         start or restart the broker, in the folder fleet
//	machine NAME...          give each machine an empty TPM, at NAME.tpm
//	wipe NAME                clear the machine's TPM
//	on NAME COMMAND [ARG...] run a host command there, with --url, --ca and --tpm
//	boot NAME [COMMAND...]   the same in the background, fleet-enrol by default; its words go in $WORDS
//	enrol NAME...            machine, boot, approve as NAME, finish
//	start NAME COMMAND...    run any command in the background
//	await NAME PATTERN       wait until it writes that
//	finish NAME              wait until it succeeds
//	halt NAME                end it; the broker's name is broker
//	capture VARIABLE PATTERN set the variable to the pattern's group in the last output
//	exits CODE COMMAND...    run a command that must end with that code
//	until PATTERN COMMAND... run a command until its output matches
package blackbox

import (
	"errors"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"fleetidentity/simtest/internal/rig"
)

func TestSessions(t *testing.T) { run(t, "testdata", (*rig.Site).Simulator, nil) }

// A session is the state of one script.
type session struct {
	*rig.Site
	*testscript.TestScript
	negated bool
	running map[string]*rig.Process
	newTPM  func(*rig.Site, string) (*rig.Process, error)
}

type command func(s *session, args []string)

func run(t *testing.T, dir string, newTPM func(*rig.Site, string) (*rig.Process, error), more map[string]command) {
	if _, err := rig.Build(); err != nil {
		t.Fatal(err)
	}
	params := testscript.Params{Dir: dir, Cmds: map[string]func(*testscript.TestScript, bool, []string){}}
	params.Setup = func(env *testscript.Env) error {
		site, err := rig.NewSite(env.WorkDir)
		if err != nil {
			return err
		}
		env.Defer(site.Close)
		env.Vars = append(append(env.Vars, site.Env...), "URL=https://"+site.Public, "CA=fleet/ca.pem")
		env.Values["session"] = &session{Site: site, running: map[string]*rig.Process{}, newTPM: newTPM}
		return nil
	}
	for _, set := range []map[string]command{commands, more} {
		for name, cmd := range set {
			params.Cmds[name] = func(ts *testscript.TestScript, negated bool, args []string) {
				s := ts.Value("session").(*session)
				s.TestScript, s.negated = ts, negated
				if cmd(s, args); s.negated {
					ts.Fatalf("%s cannot be negated", name)
				}
			}
		}
	}
	testscript.Run(t, params)
}

var commands = map[string]command{
	"fleetctl": func(s *session, args []string) { s.expect(s.Exec("fleetctl", args...)) },
	"broker": func(s *session, args []string) {
		s.halt("broker")
		s.keep("broker")(s.Broker(args...))
	},
	"machine": func(s *session, names []string) {
		for _, name := range names {
			s.keep(rig.Socket(name))(s.newTPM(s.Site, name))
		}
	},
	"wipe": func(s *session, args []string) { s.Check(s.Wipe(args[0])) },
	"on": func(s *session, args []string) {
		host := s.host(args[0], args[1:])
		s.expect(s.Exec(host[0], host[1:]...))
	},
	"boot": func(s *session, args []string) {
		if len(args) == 1 {
			args = append(args, "fleet-enrol")
		}
		words, err := s.keep(args[0])(s.Start(s.host(args[0], args[1:])...)).Words()
		s.Check(err)
		s.Setenv("WORDS", words)
	},
	"enrol": func(s *session, names []string) {
		for _, name := range names {
			s.keep(rig.Socket(name))(s.newTPM(s.Site, name))
			s.Check(s.Enrol(name, "--url", s.Getenv("URL"), "--ca", s.Getenv("CA")))
		}
	},
	"start": func(s *session, args []string) { s.keep(args[0])(s.Start(args[1:]...)) },
	"await": func(s *session, args []string) {
		_, err := s.running[args[0]].Await(args[1])
		s.Check(err)
	},
	"finish": func(s *session, args []string) {
		err := s.running[args[0]].Wait()
		_, _ = s.Stdout().Write([]byte(s.running[args[0]].Output()))
		s.expect(err)
	},
	"halt": func(s *session, args []string) { s.halt(args[0]) },
	"capture": func(s *session, args []string) {
		match := regexp.MustCompile("(?m)" + args[1]).FindStringSubmatch(s.ReadFile("stdout"))
		if match == nil {
			s.Fatalf("no match for %q", args[1])
		}
		s.Setenv(args[0], match[1])
	},
	"exits": func(s *session, args []string) {
		err := s.Exec(args[1], args[2:]...)
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
			s.Fatalf("got %v, want exit status %s", err, args[0])
		}
	},
	"until": func(s *session, args []string) {
		pattern := regexp.MustCompile("(?m)" + args[0])
		for deadline := time.Now().Add(rig.Patience); ; time.Sleep(100 * time.Millisecond) {
			out, _ := s.Command(args[1:]...).CombinedOutput()
			if pattern.Match(out) {
				_, _ = s.Stdout().Write(out)
				return
			}
			if time.Now().After(deadline) {
				s.Fatalf("the output never matched:\n%s", out)
			}
		}
	},
}

// host completes a host command. Its subcommands need only the TPM.
func (s *session) host(machine string, args []string) []string {
	if len(args) > 1 && !strings.HasPrefix(args[1], "-") {
		return slices.Concat(args, []string{"--tpm", rig.Socket(machine)})
	}
	return slices.Concat(s.Host(args[0], machine, "--url", s.Getenv("URL"), "--ca", s.Getenv("CA")), args[1:])
}

// expect checks the outcome of a command that may be negated.
func (s *session) expect(err error) {
	negated := s.negated
	if s.negated = false; !negated {
		s.Check(err)
	} else if err == nil {
		s.Fatalf("unexpected success")
	}
}

// keep returns a function that names a process that has just been started.
func (s *session) keep(name string) func(*rig.Process, error) *rig.Process {
	return func(p *rig.Process, err error) *rig.Process {
		s.Check(err)
		s.running[name] = p
		return p
	}
}

func (s *session) halt(name string) {
	if p := s.running[name]; p != nil {
		p.Stop()
	}
}
