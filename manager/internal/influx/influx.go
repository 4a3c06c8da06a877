// Package influx sends hosts' samples to InfluxDB 1, 2 or 3. [Writer.Add] never
// waits; [Writer.Flush] sends. While InfluxDB is away the newest [MaxBuffered]
// points are kept.
package influx

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"fleetidentity/internal/protocol"
	"fleetidentity/manager/internal/store"
)

const (
	// MaxBuffered is about 50 MB: eight hours of 500 hosts.
	MaxBuffered = 250_000
	maxBatch    = 5000
	maxPause    = time.Hour
)

// Config says where to write. With Org it is the version 2 API, which version 3 has too.
type Config struct {
	URL    string
	Bucket string // the database, for version 1
	Org    string
	Token  string // USER:PASSWORD, for version 1
}

// Writer is safe for concurrent use, but for Flush.
type Writer struct {
	config Config
	url    string
	client *http.Client
	batch  int
	// While InfluxDB has asked for a pause, Flush repeats its answer.
	pausedUntil time.Time
	pausedFor   error

	mu      sync.Mutex
	lines   [][]byte
	dropped int64
}

// New checks config. It does not connect.
func New(config Config) (*Writer, error) {
	u, err := url.Parse(config.URL)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("InfluxDB's URL must be like http://HOST:8086")
	}
	path, query := "write", url.Values{"db": {config.Bucket}}
	if config.Org != "" {
		path, query = "api/v2/write", url.Values{"org": {config.Org}, "bucket": {config.Bucket}}
	}
	query.Set("precision", "ms")
	u.RawQuery = query.Encode()
	return &Writer{config: config, url: u.JoinPath(path).String(), batch: maxBatch, client: &http.Client{
		Timeout: 30 * time.Second,
		// A redirected POST becomes a GET, whose success would mean nothing.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// The line protocol cannot carry a backslash at the end of a tag, so none is sent.
var escapeTag = strings.NewReplacer(`\`, `/`, `,`, `\,`, `=`, `\=`, ` `, `\ `)

// Add queues one host's samples.
func (w *Writer) Add(hostID, name string, samples []store.Sample) {
	series := "fleet_host,host_id=" + hostID
	if name = protocol.Clean(name); name != "" {
		series += ",name=" + escapeTag.Replace(name)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range samples {
		w.lines = append(w.lines, fmt.Appendf(nil, "%s cpu=%.4f,memory=%.4f,rx=%.0f,tx=%.0f %d\n", series, s.CPU, s.Memory, s.Rx, s.Tx, s.Time.UnixMilli()))
	}
	w.trim()
}

func (w *Writer) trim() {
	excess := max(0, len(w.lines)-MaxBuffered)
	clear(w.lines[:excess])
	w.lines, w.dropped = w.lines[excess:], w.dropped+int64(excess)
}

// Backlog returns how many points wait, and how many have been given up.
func (w *Writer) Backlog() (waiting int, dropped int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.lines), w.dropped
}

// Flush sends all that waits. Sending a point twice is harmless: it overwrites itself.
func (w *Writer) Flush(ctx context.Context) error {
	if time.Now().Before(w.pausedUntil) {
		return w.pausedFor
	}
	var refused error
	for batch := w.take(); len(batch) > 0; batch = w.take() {
		err := w.post(ctx, bytes.Join(batch, nil))
		answer, _ := errors.AsType[refusal](err)
		switch tooLarge := answer.code == http.StatusRequestEntityTooLarge; {
		case err == nil:
		case tooLarge && len(batch) > 1:
			w.batch = len(batch) / 2
			w.putBack(batch)
		case tooLarge || answer.blamesPoints():
			w.drop(answer.dropped(len(batch)))
			refused = err
		default:
			// An outage, or a token or bucket that an admin can put right.
			w.putBack(batch)
			return err
		}
	}
	return refused
}

func (w *Writer) take() [][]byte {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := min(len(w.lines), w.batch)
	batch := slices.Clone(w.lines[:n])
	clear(w.lines[:n])
	w.lines = w.lines[n:]
	return batch
}

func (w *Writer) putBack(batch [][]byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lines = append(batch, w.lines...)
	w.trim()
}

func (w *Writer) drop(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.dropped += int64(n)
}

func (w *Writer) post(ctx context.Context, body []byte) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "text/plain; charset=utf-8")
	if user, password, pair := strings.Cut(w.config.Token, ":"); pair && w.config.Org == "" {
		req.SetBasicAuth(user, password)
	} else if w.config.Token != "" {
		req.Header.Set("Authorization", "Token "+w.config.Token)
	}
	resp, err := w.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 == 2 {
		return nil
	}
	reason, _ := io.ReadAll(io.LimitReader(resp.Body, 8<<10))
	err = refusal{resp.StatusCode, string(reason)}
	if pause, unreadable := time.ParseDuration(resp.Header.Get("Retry-After") + "s"); unreadable == nil {
		w.pausedUntil, w.pausedFor = time.Now().Add(min(pause, maxPause)), err
	}
	return err
}
