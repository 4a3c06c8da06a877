package export

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"fleetidentity/manager/internal/store"
)

// SignatureHeader holds "t=UNIX_SECONDS,v1=HEX", where HEX is the HMAC-SHA256 of
// the seconds, a dot and the body.
const SignatureHeader = "Fleet-Signature"

const (
	webhookBookmark = "webhook"
	// staleAfter keeps one undeliverable alert from blocking the rest for good.
	staleAfter = 24 * time.Hour
	minSecret  = 16
)

// Webhook posts each alert as it is raised and resolved.
type Webhook struct {
	url    string
	secret []byte
	client *http.Client
}

// NewWebhook checks its arguments. It does not connect.
func NewWebhook(address, secret string) (*Webhook, error) {
	if u, err := url.Parse(address); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("the webhook's URL must begin with https:// or http://")
	}
	if len(secret) < minSecret {
		return nil, fmt.Errorf("the webhook needs a secret of at least %d characters, in --webhook-secret-file", minSecret)
	}
	return &Webhook{address, []byte(secret), &http.Client{
		Timeout:       10 * time.Second,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// Sync posts the alerts that are new, and stops at the first that is not accepted.
func (w *Webhook) Sync(ctx context.Context, st *store.Store) error {
	last, err := st.Bookmark(ctx, webhookBookmark)
	for err == nil {
		var events []*store.Event
		if events, err = st.EventsAfter(ctx, last); len(events) == 0 {
			break
		}
		for _, e := range events {
			if e.Alert == "" || time.Since(e.Time) > staleAfter {
				continue
			}
			if err := w.post(ctx, e); err != nil {
				return err
			}
			if err := st.SetBookmark(ctx, webhookBookmark, e.ID); err != nil {
				return err
			}
		}
		last = events[len(events)-1].ID
		err = st.SetBookmark(ctx, webhookBookmark, last)
	}
	return err
}

func (w *Webhook) post(ctx context.Context, e *store.Event) error {
	body, err := json.Marshal(e)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	now, mac := time.Now().Unix(), hmac.New(sha256.New, w.secret)
	fmt.Fprintf(mac, "%d.%s", now, body)
	req.Header.Set(SignatureHeader, fmt.Sprintf("t=%d,v1=%x", now, mac.Sum(nil)))
	req.Header.Set("Content-Type", "application/json")
	resp, err := w.client.Do(req)
	if err != nil {
		return errors.Unwrap(err) // without the URL, which is often a secret itself
	}
	resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("the webhook answered %s", resp.Status)
	}
	return nil
}
