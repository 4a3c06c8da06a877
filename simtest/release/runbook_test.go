//go:build release

package release

import (
	"time"

	"fleetidentity/broker/brokertest"
	"fleetidentity/simtest/markdown"
)

// recover brings about each trouble of the runbook, and follows the page out of it.
func (s *site) recover(p *markdown.Page) {
	next := func(heading string, patterns ...string) { s.t.Helper(); s.run(p.Next(s.t, heading), patterns...) }
	id := s.first.status("host_id")

	next("A host does not boot", id, "approved +desk-admin")

	s.run("rm /var/lib/fleet/crl/* /var/lib/fleet/crl/.*-reloaded /var/lib/fleet/cert/freeradius/server.pem; ! systemctl restart freeradius")
	next("The whole fleet is refused")
	s.until(s.signIn("probe"))

	s.run("cp -r fleet-admin thief")
	next("Lost admin credential", `^desk-admin +admin +active`)
	s.fails("fleetctl --creds thief hosts", "removed")

	// Root's command must leave a database that the service can still open.
	s.run("systemctl stop fleet-manager")
	next("Lost passkey", "/register#")
	s.run("systemctl start fleet-manager")

	next("Stolen machine")
	s.fails(s.first.renew(), "revoked")
	next("Stolen machine")
	s.first.enrol("fleet-renew", "fleetctl approve "+exampleWords, id)

	board := s.newHost("board", viaNginx)
	board.enrol("fleet-enrol", p.Next(s.t, "Swapped mainboard"), id)
	s.fails(s.first.renew())

	s.restore(p, board)
	s.fillDisk(p, board)
	s.changeCA(p, board)
	s.restoreWithoutFeed(p)
	s.holdClock(p)
}

// restore loses both the broker and step-ca. The backups predate every revocation.
func (s *site) restore(p *markdown.Page, h *host) {
	const heading = "Restore the broker"
	s.supplicant("stolen")
	s.until(s.signIn("stolen"))
	s.run("fleetctl revoke stolen; systemctl start fleet-sync-crl")
	s.until("fleet-manager hosts stolen | grep revoked")
	s.run("systemctl stop fleet-broker fleet-step-ca; rm -r /var/lib/fleet-{broker,step-ca} /etc/fleet/step-ca-password")

	for range 3 {
		s.run(p.Next(s.t, heading))
	}
	s.fails("fleetctl health", "restored")
	s.fails(h.renew())
	s.run(p.Next(s.t, heading), "^Replayed", "^Problems: +none")
	s.run(h.renew(), "^renewed: studio-1")
	s.run("systemctl start fleet-sync-crl")
	s.until(s.signIn("probe"))
	s.refused("stolen")
}

func (s *site) fillDisk(p *markdown.Page, h *host) {
	s.run(`systemctl stop fleet-broker
		cp -a /var/lib/fleet-broker saved
		mount -t tmpfs -o size=2m tmpfs /var/lib/fleet-broker
		cp -aT saved /var/lib/fleet-broker
		systemctl start fleet-broker
		! cat /dev/zero > /var/lib/fleet-broker/filler`)
	// The journal's last page has room for a few more records.
	s.fails("for i in $(seq 100); do fleetctl admin add filler-$i --role service --out filler-$i; done", "(?i)space|disk")
	s.fails("fleetctl retire probe", "(?i)space|disk")
	s.fails("fleetctl health")
	s.run(p.Next(s.t, "Full disk"), "100%")
	s.run("rm /var/lib/fleet-broker/filler")
	s.run(p.Next(s.t, "Full disk"), "intact")
	s.run("fleetctl retire probe")
	s.run(h.renew())
	s.run(`systemctl stop fleet-broker
		rm -r saved; cp -a /var/lib/fleet-broker saved
		umount /var/lib/fleet-broker; rm -r /var/lib/fleet-broker; mv saved /var/lib/fleet-broker
		systemctl start fleet-broker`)
}

func (s *site) changeCA(p *markdown.Page, h *host) {
	const heading = "CA change-over"
	s.run(p.Next(s.t, heading))
	// RADIUS takes both CAs. An unsigned request gets the older, so openssl signs as the newer.
	s.supplicant("older")
	s.until(s.signIn("older"))
	s.run(`ca=/var/lib/fleet-broker/ca/3
		openssl x509 -req -in older.csr -subj /CN=older -CA $ca/chain.pem -CAkey $ca/key.pem -extfile <(echo extendedKeyUsage=clientAuth) -out older.pem`)
	s.until(s.signIn("older"))
	s.run("fleetctl retire older")
	s.run(p.Next(s.t, heading))
	s.run("fleet-manager rollout list", `\b2\b`)

	remove := p.Next(s.t, heading)
	s.fails(remove, "still used by 1 active host")
	s.run("fleet-renew"+h.flags, "^renewed")
	s.run(remove)

	// The bundle now has only the new CA, as the last image would.
	s.run("systemctl stop fleet-step-ca; ! grep -c BEGIN /etc/fleet/ca.pem | grep -vx 1")
	s.until(h.renew())
	s.supplicant("newer")
	s.until(s.signIn("newer"))
	s.run("systemctl restart fleet-manager") // spares the minute that it takes to notice
	s.run("systemd-run --unit=agent fleet-agent --manager manager.fleet.internal:8445 --image-version 2 --tpm /root/" + h.name + "/tpm")
	s.until("fleet-manager host studio-1 | jq -e .online")
	s.run("systemctl stop agent")
}

func (s *site) restoreWithoutFeed(p *markdown.Page) {
	const heading = "With no copy of the feed"
	s.run("fleetctl retire studio-1; fleetctl backup before.tar.gz --dir /var/lib/fleet-broker")
	h := s.newHost("late", viaNginx)
	h.enrol("fleet-enrol", "fleetctl approve "+exampleWords+" --name studio-1")
	s.run("fleetctl revoke newer; systemctl start fleet-sync-crl")
	s.run(`systemctl stop fleet-broker; rm -r /var/lib/fleet-broker
		fleetctl restore before.tar.gz --dir /var/lib/fleet-broker; systemctl start fleet-broker`)

	s.run(p.Next(s.t, heading), "signs again")
	s.run("fleetctl revoke newer; systemctl start fleet-sync-crl")
	s.refused("newer")
	s.fails(h.renew())
	s.run(p.Next(s.t, heading), "^Adopted studio-1")
	s.run(h.renew(), h.status("host_id"))
}

// holdClock gives the service the folder of a broker whose clock ran two hours ahead.
func (s *site) holdClock(p *markdown.Page) {
	ahead := brokertest.Start(s.t, brokertest.Options{})
	ahead.Advance(2 * time.Hour)
	ahead.Enrol("early")
	ahead.Stop()
	s.run("systemctl stop fleet-manager fleet-broker; rm -r /var/lib/fleet-broker ~/fleet-admin; mkdir /var/lib/fleet-broker")
	s.put("/var/lib/fleet-broker", ahead.Dir+"/.")
	s.run("cp -r /var/lib/fleet-broker/admin ~/fleet-admin; systemctl start fleet-broker")

	s.fails("fleetctl health", "the broker's clock jumped")
	s.run(p.Next(s.t, "Clock hold"), "signs again", "^Problems: +none")
}
