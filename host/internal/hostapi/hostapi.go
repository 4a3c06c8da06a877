// Package hostapi tells a browser on the same machine who the host is. It only
// reads the files that fleet-link, fleet-agent and fleet-renew publish. Make an
// [API], and serve it on loopback.
package hostapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"fleetidentity/host/internal/agentstate"
	"fleetidentity/host/internal/status"
)

// Route is the one resource.
const Route = "/v1/status"

// API is an http.Handler.
type API struct {
	Origins                            []string // from [ParseOrigin]
	LinkStatus, AgentState, NoticeFile string
	Image                              string
}

// Status is the answer. What is not known is empty.
type Status struct {
	Name        string             `json:"name"`
	HostID      string             `json:"host_id"`
	Image       string             `json:"image_version"`
	Certificate Certificate        `json:"certificate"`
	Link        Link               `json:"link"`
	Manager     agentstate.Manager `json:"manager"`
	// Notice holds the words to show while the host re-enrols.
	Notice json.RawMessage `json:"notice,omitempty"`
}

// Certificate describes the host's certificate.
type Certificate struct {
	Serial   string    `json:"serial"`
	NotAfter time.Time `json:"not_after,omitzero"`
}

// Link describes the network link.
type Link struct {
	State   status.State `json:"state"`
	Detail  string       `json:"detail,omitempty"`
	Dot1X   bool         `json:"dot1x"`
	MACsec  bool         `json:"macsec"`
	Address string       `json:"address,omitempty"`
}

// ParseOrigin returns an origin in the form in which browsers send it.
func ParseOrigin(text string) (string, error) {
	u, err := url.Parse(strings.ToLower(strings.TrimSpace(text)))
	if err != nil || u.Scheme == "" || u.Host == "" || strings.Contains(u.Host, "*") || strings.TrimSuffix(u.String(), "/") != u.Scheme+"://"+u.Host {
		return "", fmt.Errorf("%q is not an origin: write it like https://kiosk.example.org, with no path or wildcard", text)
	}
	return u.Scheme + "://" + strings.TrimSuffix(u.Host, map[string]string{"http": ":80", "https": ":443"}[u.Scheme]), nil
}

func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header, origin := w.Header(), r.Header.Get("Origin")
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'")
	header.Set("Vary", "Origin")

	// A page whose own name has been pointed at loopback needs no CORS, but it cannot hide that name.
	host := strings.ToLower((&url.URL{Host: r.Host}).Hostname())
	if host != "localhost" && !net.ParseIP(host).IsLoopback() {
		http.Error(w, "ask for localhost or 127.0.0.1", http.StatusMisdirectedRequest)
		return
	}
	// Without an origin it is a local program, or the address bar; not a tag in some page.
	if site := r.Header.Get("Sec-Fetch-Site"); !slices.Contains(a.Origins, origin) && (origin != "" || site != "" && site != "none") {
		http.Error(w, "this origin may not read the host's status", http.StatusForbidden)
		return
	}
	if origin != "" {
		header.Set("Access-Control-Allow-Origin", origin)
	}
	switch {
	case r.URL.Path != Route:
		http.Error(w, "ask for "+Route, http.StatusNotFound)
	case r.Method == http.MethodOptions:
		header.Set("Access-Control-Allow-Methods", "GET")
		header.Set("Access-Control-Allow-Private-Network", "true")
		w.WriteHeader(http.StatusNoContent)
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		header.Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(a.status()) // fails only if the browser has gone
	default:
		header.Set("Allow", "GET, HEAD, OPTIONS")
		http.Error(w, "the host's status is read-only", http.StatusMethodNotAllowed)
	}
}

func (a *API) status() Status {
	link, _ := status.Read(a.LinkStatus)
	agent, err := agentstate.Read(a.AgentState)
	if err != nil {
		agent.Manager.Detail = "fleet-agent does not run"
	}
	up := link.State == status.Up
	s := Status{
		Name: cmp.Or(agent.Name, link.Name), HostID: cmp.Or(agent.HostID, link.HostID), Image: a.Image, Manager: agent.Manager,
		Certificate: Certificate{link.Serial, link.NotAfter},
		Link:        Link{State: link.State, Detail: link.Detail, Dot1X: up && link.Dot1X, MACsec: up && link.MACsec, Address: link.Address},
	}
	if agent.NotAfter.After(link.NotAfter) {
		s.Certificate = Certificate{agent.Serial, agent.NotAfter}
	}
	if notice, _ := os.ReadFile(a.NoticeFile); json.Valid(notice) {
		s.Notice = notice
	}
	return s
}
