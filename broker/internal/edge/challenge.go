package edge

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"sync"
	"time"
)

const challengeLifetime = 2 * time.Minute

// challenges hands out rising numbers under a MAC, and stores none. The registry
// keeps the highest that each key has used, which makes each good once. The MAC's
// key dies with the process, and so do all challenges when those marks are lost.
type challenges struct {
	key   []byte
	start time.Time

	mu   sync.Mutex
	last int64
}

func newChallenges() *challenges { return &challenges{key: []byte(rand.Text()), start: time.Now()} }

func (c *challenges) seal(number int64) []byte {
	out, mac := binary.BigEndian.AppendUint64(nil, uint64(number)), hmac.New(sha256.New, c.key)
	mac.Write(out)
	return mac.Sum(out)
}

func (c *challenges) next() []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last = max(c.last+1, int64(time.Since(c.start)))
	return c.seal(c.last)
}

// check returns the number of a fresh challenge, or 0.
func (c *challenges) check(challenge []byte) int64 {
	if len(challenge) < 8 {
		return 0
	}
	number := int64(binary.BigEndian.Uint64(challenge))
	if !hmac.Equal(challenge, c.seal(number)) || time.Since(c.start)-time.Duration(number) > challengeLifetime {
		return 0
	}
	return number
}
