package adminclient

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"fleetidentity/internal/protocol"
)

func TestAListIsWholeOrAnError(t *testing.T) {
	const host = `{"host_id":"a"}`
	long := "[" + strings.Repeat(host+",", 599) + host
	for body, want := range map[string]int{
		"[]": 0, long + "]\n": 600,
		"": -1, "null": -1, "[": -1, long: -1, long + ",": -1, long[:len(long)-3]: -1,
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }))
		hosts, err := (&Client{base: server.URL, http: server.Client()}).HostRefs(t.Context())
		server.Close()
		if errors.Is(err, ErrUnreachable) != (want < 0) || len(hosts) != max(want, 0) {
			t.Errorf("%d bytes ending in %q: got %d hosts and %v", len(body), body[max(len(body)-5, 0):], len(hosts), err)
		}
	}
}

func TestAnItemKeepsNothingOfTheOneBefore(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `[{"labels":{"a":"1"},"allowed":true},{"labels":{"b":"2"}}]`)
	}))
	defer server.Close()
	var hosts []protocol.Host
	err := (&Client{base: server.URL, http: server.Client()}).Hosts(t.Context(), HostFilter{}, func(h *protocol.Host) { hosts = append(hosts, *h) })
	if err != nil || len(hosts) != 2 || len(hosts[0].Labels) != 1 || len(hosts[1].Labels) != 1 || hosts[1].Allowed {
		t.Errorf("got %+v, %v", hosts, err)
	}
}
