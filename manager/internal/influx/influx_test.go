package influx_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"fleetidentity/manager/internal/influx"
	"fleetidentity/manager/internal/store"
	"fleetidentity/manager/internal/store/storetest"
)

func samples(n int) (all []store.Sample) {
	for i := range n {
		all = append(all, store.Sample{Time: time.UnixMilli(int64(i + 1)), CPU: 0.25, Memory: 0.5, Rx: 1000, Tx: 20})
	}
	return all
}

func TestVersion2(t *testing.T) {
	var answer, limit int
	var got []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.String() != "/under/api/v2/write?bucket=fleet&org=a+b&precision=ms" || r.Header.Get("Authorization") != "Token t:k" {
			t.Errorf("asked for %s with %v", r.URL, r.Header)
		}
		body, _ := io.ReadAll(r.Body)
		lines := strings.Split(strings.TrimSpace(string(body)), "\n")
		if len(lines) > limit {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
			return
		}
		if w.WriteHeader(answer); answer == http.StatusNoContent {
			got = append(got, lines...)
		}
	}))
	defer server.Close()
	w, err := influx.New(influx.Config{URL: server.URL + "/under/", Org: "a b", Bucket: "fleet", Token: "t:k"})
	storetest.Must(t, err)
	flush := func(status, wantWaiting int, wantDropped int64) {
		t.Helper()
		answer, limit = status, 2000
		err := w.Flush(t.Context())
		if waiting, dropped := w.Backlog(); waiting != wantWaiting || dropped != wantDropped || (err == nil) != (status == http.StatusNoContent) {
			t.Fatalf("after %d: %d wait, %d dropped, %v", status, waiting, dropped, err)
		}
	}
	w.Add("id", "ws 1", samples(influx.MaxBuffered+10))
	for _, status := range []int{503, 429, 401, 404, 302, 400} {
		flush(status, influx.MaxBuffered, 10)
	}
	flush(http.StatusNoContent, 0, 10)
	if want := `fleet_host,host_id=id,name=ws\ 1 cpu=0.2500,memory=0.5000,rx=1000,tx=20 11`; len(got) != influx.MaxBuffered || got[0] != want {
		t.Fatalf("%d points, from %s", len(got), got[0])
	}
}

// The bodies have the forms that the code of InfluxDB 2.9 and 3.9 gives them.
func TestRefusals(t *testing.T) {
	const point = "point fleet_host,host_id=5f0c6e1a9b3d4c7e8a2b1d0f3e4c5a6b,name=ws at 2027-03-01T09:30:00Z dropped because it violates a Retention Policy Lower Bound at 2027-03-01T10:00:00Z"
	const tooOld = `{"code":"unprocessable entity","message":"failure writing points to database: partial write: dropped 2 points outside retention policy of duration 1h0m0s - oldest ` +
		point + ", newest " + point + ` dropped=2 for database: 0123456789abcdef for retention policy: autogen"}`
	version3 := func(message string) string { return `{"code":"invalid","message":"` + message + `"}` }
	for name, c := range map[string]struct {
		status                    int
		retryAfter, body          string
		points, requests, waiting int
		dropped                   int64
	}{
		"a pause is kept":            {status: 429, retryAfter: "600", points: 3, requests: 1, waiting: 3},
		"an outage is retried":       {status: 503, points: 3, requests: 2, waiting: 3},
		"bad points hold up no more": {status: 400, body: `{"code":"invalid","message":"unable to parse 'x': missing fields"}`, points: 10_001, requests: 3, dropped: 10_001},
		"one point is too large":     {status: 413, points: 1, requests: 1, dropped: 1},
		"version 2's long account":   {status: 422, body: tooOld, points: 9, requests: 1, dropped: 2},
		"version 3's type conflict":  {status: 400, body: version3("write buffer error: line protocol parse failed: invalid column type"), points: 3, requests: 1, dropped: 3},
		"version 3's bad name":       {status: 400, body: version3("db name did not start with a number or letter"), points: 3, requests: 2, waiting: 3},
		"version 3's storage":        {status: 400, body: version3("write buffer error: error from persister: timed out"), points: 3, requests: 2, waiting: 3},
		"a partial write":            {status: 422, body: `{"message":"partial write: points beyond retention policy dropped=2"}`, points: 9, requests: 1, dropped: 2},
	} {
		requests := 0
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			requests++
			_, _ = io.Copy(io.Discard, r.Body)
			w.Header().Set("Retry-After", c.retryAfter)
			http.Error(w, c.body, c.status)
		}))
		w, err := influx.New(influx.Config{URL: server.URL, Org: "org", Bucket: "fleet"})
		storetest.Must(t, err)
		w.Add("id", "ws", samples(c.points))
		first, second := w.Flush(t.Context()), w.Flush(t.Context())
		server.Close()
		if waiting, dropped := w.Backlog(); first == nil || (second == nil) != (waiting == 0) || requests != c.requests || waiting != c.waiting || dropped != c.dropped {
			t.Errorf("%s: %d requests, %d wait, %d dropped; %v; %v", name, requests, waiting, dropped, first, second)
		}
	}
}

func TestPointsOutlastTheWrongScheme(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	w, err := influx.New(influx.Config{URL: "http://" + server.Listener.Addr().String(), Bucket: "fleet"})
	storetest.Must(t, err)
	w.Add("id", "ws", samples(3))
	err = w.Flush(t.Context())
	if waiting, dropped := w.Backlog(); err == nil || waiting != 3 {
		t.Errorf("%d wait, %d dropped: %v", waiting, dropped, err)
	}
}
