package influx

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"

	"fleetidentity/internal/protocol"
)

// A refusal is an answer other than 2xx.
type refusal struct {
	code int
	body string
}

func (r refusal) Error() string {
	return fmt.Sprintf("InfluxDB answered %d %s: %s", r.code, http.StatusText(r.code), protocol.Clean(r.body))
}

var (
	// How versions 1 and 2, and then version 3, say that the points are at fault.
	badPoints = regexp.MustCompile(`partial write|field type conflict|unable to parse|line protocol parse failed|parsing failed`)
	// Version 2 quotes two whole points before the count.
	partialWrite = regexp.MustCompile(`partial write.* dropped=([1-9]\d{0,3})\b`)
)

// blamesPoints reports whether the same points would be refused again, such as for
// their age. The status does not tell: version 3 also answers 400 to a bad database
// name and to a failure of its storage, and a TLS port answers so to plain HTTP.
func (r refusal) blamesPoints() bool {
	return (r.code == http.StatusBadRequest || r.code == http.StatusUnprocessableEntity) && badPoints.MatchString(r.body)
}

// dropped returns how many of the points sent were not stored. A partial write keeps the good ones.
func (r refusal) dropped(sent int) int {
	if found := partialWrite.FindStringSubmatch(r.body); found != nil {
		sent, _ = strconv.Atoi(found[1])
	}
	return sent
}
