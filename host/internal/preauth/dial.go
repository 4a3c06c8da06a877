package preauth

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"
)

const (
	// headStart is how long the port that worked last has the field to itself.
	headStart = 300 * time.Millisecond
	// dialTimeout bounds one race, so that a silent port cannot hide the others' errors.
	dialTimeout = 15 * time.Second
)

// DialContext connects over whichever port gets through first. It waits for a
// lease while there is none, and fails once every leased port has failed.
func (n *Network) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return n.race(ctx, func(ctx context.Context, p port) (net.Conn, error) {
		return p.lease.Dial(ctx, p.link, network, address)
	})
}

// DialTLS is DialContext with the handshake as part of the race, so a port whose
// network answers in the broker's place, as a captive portal does, loses it. It
// suits [net/http.Transport.DialTLSContext].
func (n *Network) DialTLS(ctx context.Context, network, address string, config *tls.Config) (net.Conn, error) {
	return n.race(ctx, func(ctx context.Context, p port) (net.Conn, error) {
		return p.lease.DialTLS(ctx, p.link, network, address, config)
	})
}

func (n *Network) race(ctx context.Context, dial func(context.Context, port) (net.Conn, error)) (net.Conn, error) {
	if err := n.Wait(ctx, nil); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	type result struct {
		port port
		conn net.Conn
		err  error
	}
	results, over := make(chan result), make(chan struct{})
	defer close(over)
	tried := map[int]bool{}
	var errs []error
	for {
		// A port that gets its lease during the race joins it.
		ports, changed := n.snapshot()
		for _, p := range ports {
			if p.lease == nil || tried[p.link.Index] {
				continue
			}
			delay := headStart * time.Duration(min(len(tried), 1))
			tried[p.link.Index] = true
			time.AfterFunc(delay, func() {
				conn, err := dial(ctx, p)
				select {
				case results <- result{p, conn, err}:
				case <-over:
					if err == nil {
						conn.Close()
					}
				}
			})
		}
		if len(tried) == 0 {
			return nil, errors.New("the network was lost")
		} else if len(errs) == len(tried) {
			return nil, errors.Join(errs...)
		}
		select {
		case <-changed:
		case r := <-results:
			if r.err == nil {
				n.update(func() { n.best = r.port.link.Index })
				return r.conn, nil
			}
			errs = append(errs, fmt.Errorf("over %s: %w", r.port.link.Name, r.err))
		}
	}
}
