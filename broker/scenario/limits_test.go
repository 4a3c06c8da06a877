package scenario

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"fleetidentity/broker/brokertest"
	"fleetidentity/internal/protocol"
	"fleetidentity/simtest/must"
)

func requestFrom(b *broker, forwarded string) error {
	return post(b, protocol.RouteRequest, http.Header{"X-Forwarded-For": {forwarded}}, unsigned(b.NewHost().CSRPEM(), protocol.Context{}), nil)
}

func TestAFullQueueRefusesAndNeverEvicts(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{Queue: 3})
	enrolled, first := b.Enrol(""), b.NewHost()
	var ids []string
	for _, h := range []*host{first, b.NewHost(), b.NewHost()} {
		ids = append(ids, must.Get(h.Request()).EnrolID)
	}
	before := get[protocol.Health](b, protocol.AdminHealth).Seq
	refused(t, errOf(b.NewHost().Request()), protocol.CodeQueueFull)
	equal(t, "the first", must.Get(first.Request()).Status, protocol.StatusPending)
	equal(t, "an enrolled key", must.Get(enrolled.Request()).Status, protocol.StatusApproved)
	equal(t, "records", get[protocol.Health](b, protocol.AdminHealth).Seq, before)

	var denied protocol.Count
	ok(t, b.Admin(protocol.AdminDenyMany, protocol.Act{IDs: append(ids, ids[0], "gone")}, &denied))
	equal(t, "denied", denied.Count, 3)
	must.Get(b.NewHost().Request())
}

func TestRatePerAddress(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{Proxies: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}})
	admitted, err := -1, error(nil)
	for ; err == nil && admitted < 2000; admitted++ {
		// What the client wrote comes first, and a /64 is one sender.
		err = requestFrom(b, fmt.Sprintf("192.0.2.%d, 2001:db8::%x", admitted&255, admitted+2))
	}
	refused(t, err, protocol.CodeRateLimited)
	if admitted < 1000 {
		t.Fatalf("only %d requests were admitted", admitted)
	}
	ok(t, requestFrom(b, "192.0.2.1"))
}

func TestForwardedAddressNeedsAProxy(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	ok(t, requestFrom(b, "192.0.2.1"))
	equal(t, "address", get[[]protocol.Pending](b, protocol.AdminPending)[0].Address, "127.0.0.1")
}

func TestOversizedHeaders(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, options{})
	err := post(b, protocol.RouteRenew, http.Header{"Filler": {strings.Repeat("x", 20<<10)}}, []byte("{}"), nil)
	if err == nil || !strings.Contains(err.Error(), "431") {
		t.Fatalf("got %v, want status 431", err)
	}
}
