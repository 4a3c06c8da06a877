//go:build realparts

package influx_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"fleetidentity/manager/internal/influx"
	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
	"fleetidentity/simtest/await"
)

func TestRealInfluxDB(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	storetest.Must(t, err)
	address, dir := listener.Addr().String(), t.TempDir()
	listener.Close()
	w, err := influx.New(influx.Config{URL: "http://" + address, Bucket: "fleet", Token: "writer:pass:word"})
	storetest.Must(t, err)
	w.Add("id", "ws 1,x=y\\\nz\\", samples(6000))
	if w.Flush(t.Context()) == nil {
		t.Fatal("wrote to nothing")
	}

	config := filepath.Join(dir, "influxdb.conf")
	storetest.Must(t, os.WriteFile(config, fmt.Appendf(nil, `reporting-disabled = true
reporting-enabled = false
bind-address = "127.0.0.1:0"
[meta]
dir = "%[1]s/meta"
[data]
dir = "%[1]s/data"
wal-dir = "%[1]s/wal"
[http]
bind-address = "%[2]s"
auth-enabled = true
`, dir, address), 0o600))
	server := exec.CommandContext(t.Context(), "influxd", "-config", config)
	storetest.Must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	query := func(q string) string {
		resp, err := http.PostForm("http://writer:pass:word@"+address+"/query", url.Values{"db": {"fleet"}, "q": {q}})
		if err != nil {
			return ""
		}
		defer resp.Body.Close()
		body, _ := io.ReadAll(resp.Body)
		return string(body)
	}
	await.True(t, "InfluxDB", func() bool { return query("CREATE USER writer WITH PASSWORD 'pass:word' WITH ALL PRIVILEGES") != "" })
	if err := w.Flush(t.Context()); err == nil || !strings.Contains(err.Error(), "database not found") {
		t.Fatalf("without a database: %v", err)
	}
	query("CREATE DATABASE fleet")
	storetest.Must(t, w.Flush(t.Context()))
	got := query(`SELECT count(cpu), mean(cpu), max(rx) FROM fleet_host GROUP BY "name"`)
	if !strings.Contains(got, `"name":"ws 1,x=y/ z/"`) || !strings.Contains(got, ",6000,0.25,1000]") {
		t.Fatal(got)
	}

	query("ALTER RETENTION POLICY autogen ON fleet DURATION 520w")
	w.Add("id", "late", append(samples(2), store.Sample{Time: time.Now()}))
	err = w.Flush(t.Context())
	got = query(`SELECT count(cpu) FROM fleet_host WHERE "name" = 'late'`)
	if waiting, dropped := w.Backlog(); err == nil || waiting != 0 || dropped != 2 || !strings.Contains(got, ",1]") {
		t.Fatalf("a partial write: %v; %d wait, %d dropped; %s", err, waiting, dropped, got)
	}
}
