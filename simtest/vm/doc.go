// Package vm is the bench that boots the signed image on emulated machines. Its
// scenarios need root and the build tag vm: run `make bench-vm`, or one of them
// with `make bench-vm SCENARIO=name`.
//
// A scenario makes a [Site] of its own, builds an [Image] and boots a [Machine]:
//
//	site := vm.NewSite(t, vm.Options{Switch: true})
//	host := site.Host.Enrol("desk-1") // without booting
//	site.Host.Boot(site.Image("1", nil))
//	site.Host.Up()
//	site.Host.Run("cat /etc/nvme/hostnqn")
//
// A site is a network namespace with no way out:
//
//	workstation ── preauth bridge, 10.77.1.1: DHCP, PXE, LLDP
//	                  │ port
//	               second VM: hostapd, FreeRADIUS; 10.77.2.1 over MACsec: DHCP, nvmet
//	                  │ uplink
//	               10.77.0.1: DNS, nginx, broker, step-ca, manager
//
// deploy/nftables/preauth.nft limits what the bridge reaches of 10.77.0.1. Every
// log, the consoles and the capture of the cable are in build/vm/SCENARIO, with a
// screenshot after a failure.
package vm
