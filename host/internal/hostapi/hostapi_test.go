package hostapi

import (
	"encoding/json"
	"errors"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"fleetidentity/host/internal/agentstate"
	"fleetidentity/host/internal/status"
)

func TestWhoMayRead(t *testing.T) {
	dir, kiosk := t.TempDir(), "https://kiosk.example.org"
	api := &API{Origins: []string{kiosk}, LinkStatus: filepath.Join(dir, "link"), AgentState: filepath.Join(dir, "agent")}
	if err := errors.Join(
		status.Write(api.LinkStatus, status.Status{State: status.Up, MACsec: true, HostID: "id", Serial: "01"}),
		agentstate.Write(api.AgentState, agentstate.State{Name: "ws-1", Manager: agentstate.Manager{Connected: true}}),
	); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		method, host, origin, site string
		want                       int
	}{
		{"GET", "127.0.0.1:8447", "", "", 200},
		{"GET", "[::1]:8447", "", "none", 200},
		{"GET", "LocalHost:8447", kiosk, "cross-site", 200},
		{"OPTIONS", "localhost", kiosk, "cross-site", 204},
		{"POST", "localhost", kiosk, "cross-site", 405},
		{"GET", "localhost", kiosk + ".example.net", "cross-site", 403},
		{"GET", "localhost", "null", "", 403},
		{"GET", "localhost", "", "cross-site", 403},
		{"GET", "rebound.example.net:8447", "", "", 421},
		{"GET", "localhost.example.net", kiosk, "", 421},
	} {
		r, w := httptest.NewRequest(c.method, Route, nil), httptest.NewRecorder()
		r.Host = c.host
		r.Header.Set("Origin", c.origin)
		r.Header.Set("Sec-Fetch-Site", c.site)
		api.ServeHTTP(w, r)
		var s Status
		told := json.Unmarshal(w.Body.Bytes(), &s) == nil && s.Name == "ws-1" && s.HostID == "id" && s.Certificate.Serial == "01" && s.Link.MACsec && s.Manager.Connected
		if allowed := w.Header().Get("Access-Control-Allow-Origin"); w.Code != c.want || told != (c.want == 200) || allowed != "" && allowed != kiosk || c.want < 300 && allowed != c.origin {
			t.Errorf("%+v: %d %v %s", c, w.Code, w.Header(), w.Body)
		}
	}
}

func TestWithoutFiles(t *testing.T) {
	if s := (&API{}).status(); s.Manager.Connected || !strings.Contains(s.Manager.Detail, "does not run") {
		t.Errorf("%+v", s)
	}
}

func TestParseOrigin(t *testing.T) {
	for text, want := range map[string]string{
		" HTTPS://Kiosk.example.org:443/\r\n": "https://kiosk.example.org", "http://localhost:8080": "http://localhost:8080",
		"*": "", "null": "", "kiosk.example.org": "", "https://*.example.org": "", "https://a/path": "", "https://user@a": "",
	} {
		if got, err := ParseOrigin(text); got != want || (err == nil) != (want != "") {
			t.Errorf("%q: %q, %v", text, got, err)
		}
	}
}
