package benchmark

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"fleetidentity/internal/protocol"
	"fleetidentity/simtest/internal/rig"
	"fleetidentity/simtest/must"
)

// public starts the row of a route that hosts use.
const public = "public "

const syncNvmet = "sync nvmet --subsystem root --nqn-prefix nqn --configfs nvmet"

// The rows of TestScale, in the order run. This file has no build tag, so that every
// run of the tests finds a command or route that lacks one.
//
// A row is a fleetctl command, or a route's pattern followed by the values of its
// wildcards and its body. Each word in capitals stands for a new one; see populated.expand.
var (
	// flatRows are about one host, the queue or an admin, and must not slow down.
	flatRows = []string{
		"hosts HOST", "allow HOST", "rotate HOST", "rotate --status HOST", "reenrol HOST", "revoke HOST", "retire HOST",
		"pending", "approve WORDS", "approve --invited", "deny ID",
		"invite --ek-hash EK", "invitations", "invitations list", "invitations revoke INVITED",
		"health", "audit --last 20", "feed --out feed", "resume",
		"admin list", "admin add NEW --out NEW", "admin remove ADMIN", "admin recover NEW --out NEW --dir fleet",
		"ca list --dir fleet", "sync crl --out NEW", "sync cert --out NEW --server-name nginx --creds nginx",
		// Not first: a broker that has just read a long journal is busy with its snapshot.
		public + protocol.RouteRequest, public + protocol.RouteStatus, public + protocol.RouteRenew, public + protocol.RouteCRL,
		protocol.AdminHealth, protocol.AdminCA, protocol.AdminCRL, protocol.AdminCertificate + ` {"csr":"CSR","server_names":["nginx"]}`,
		protocol.AdminPending, protocol.AdminApprove + ` ID {"words":"ITSWORDS"}`, protocol.AdminDeny + " ID", protocol.AdminDenyMany + ` {"ids":["ID"]}`,
		protocol.AdminHost + " HOST", protocol.AdminAct + " HOST rotate",
		protocol.AdminInvitations, protocol.AdminInvite + ` {"invitations":[{"ek_hash":"EK"}]}`, protocol.AdminUninvite + " INVITED",
		protocol.AdminAdmins, protocol.AdminAddAdmin + ` {"csr":"CSR","name":"NEW"}`, protocol.AdminRemoveAdmin + " ADMIN",
	}
	// fleetRows read every host or record, and may slow down in proportion.
	fleetRows = []string{
		protocol.AdminMetrics, protocol.AdminHosts, protocol.AdminFeed,
		"health --metrics", "hosts --state revoked", "hosts --search ws-77", "hosts", "hosts --json", "hosts --csv", "rotate --status",
		"audit", "audit --type revoked", "audit --host HOST", "audit --verify", "feed --out NEW", "audit --verify --file feed --compare",
		syncNvmet, syncNvmet, // the first run adds every host, and the second none
		"backup backup --dir fleet", "restore backup --dir NEW",
	}
	// Each of these runs once, on a broker that was restored from a backup of the whole
	// fleet which lacks one host, or of no host at all.
	replayRows = []string{protocol.AdminReplay + " LOST", protocol.AdminResume}
	gapRows    = []string{"resume --accept-gap", "adopt --all"}
	emptyRows  = []string{"resume --replay feed"}
	// Last, because they name a step-ca that does not run.
	caRows = []string{"ca add --dir fleet", "ca remove 2 --dir fleet", "ca step-ca --dir fleet --config " + rig.StepConfig + " --ca-url https://127.0.0.1"}
)

func TestEveryCommandAndRouteHasARow(t *testing.T) {
	site := must.Get(rig.NewSite(t.TempDir()))
	var names []string
	var walk func(path []string)
	walk = func(path []string) {
		// A completion with a description is a command.
		below := regexp.MustCompile(`(?m)^(\S+)\t`).FindAllStringSubmatch(must.Get(site.Run(slices.Concat([]string{"fleetctl", "__complete"}, path, []string{""})...)), -1)
		below = slices.DeleteFunc(below, func(m []string) bool { return m[1] == "help" || m[1] == "completion" })
		if len(below) == 0 {
			names = append(names, strings.Join(path, " "))
		}
		for _, m := range below {
			walk(slices.Concat(path, m[1:]))
		}
	}
	walk(nil)
	commands := len(names)

	for _, file := range must.Get(filepath.Glob("../../internal/protocol/*.go")) {
		source := string(must.Get(os.ReadFile(file)))
		for _, m := range regexp.MustCompile(`Admin\w+ += "([A-Z]+ /.*?)"`).FindAllStringSubmatch(source, -1) {
			names = append(names, m[1])
		}
		for _, m := range regexp.MustCompile(`Route\w+ += "(/.*?)"`).FindAllStringSubmatch(source, -1) {
			names = append(names, public+m[1])
		}
	}
	if commands < 30 || len(names)-commands < 25 {
		t.Fatalf("found only %q", names)
	}
	rows := slices.Concat(flatRows, fleetRows, replayRows, gapRows, emptyRows, caRows)
	for _, name := range names {
		if !slices.ContainsFunc(rows, func(row string) bool { return strings.HasPrefix(row+" ", name+" ") }) {
			t.Errorf("the scale benchmark has no row for %q", name)
		}
	}
}
