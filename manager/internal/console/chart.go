package console

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"fleetidentity/manager/internal/store"
)

// A chart is one measure over time, as SVG paths in a 100 by 100 box.
type chart struct {
	Title, Now, Peak string
	From, To         time.Time
	Line, Area       string
}

// charts draws a host's samples, which come oldest first.
func charts(samples []store.Sample) []chart {
	if len(samples) < 2 {
		return nil
	}
	percent := func(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }
	rate := func(n float64) string { return byteSize(n) + "/s" }
	return []chart{
		plot("CPU", samples, func(s store.Sample) float64 { return s.CPU }, 1, percent),
		plot("Memory", samples, func(s store.Sample) float64 { return s.Memory }, 1, percent),
		plot("Network in", samples, func(s store.Sample) float64 { return s.Rx }, 1024, rate),
		plot("Network out", samples, func(s store.Sample) float64 { return s.Tx }, 1024, rate),
	}
}

// plot scales to top, or to the peak if that is higher. The line breaks where
// samples are missing, so that an outage does not look like steady load.
func plot(title string, samples []store.Sample, measure func(store.Sample) float64, top float64, unit func(float64) string) chart {
	last := samples[len(samples)-1]
	c := chart{Title: title, Now: unit(measure(last)), From: samples[0].Time, To: last.Time}
	peak, steps := measure(last), make([]time.Duration, len(samples)-1)
	for i := range steps {
		peak, steps[i] = max(peak, measure(samples[i])), samples[i+1].Time.Sub(samples[i].Time)
	}
	c.Peak, top = unit(peak), max(top, peak)
	gap := 3 * slices.Sorted(slices.Values(steps))[(len(steps)-1)/2]

	x := func(s store.Sample) float64 {
		return 100 * s.Time.Sub(c.From).Seconds() / max(c.To.Sub(c.From).Seconds(), 0.001)
	}
	var points []string
	for i, s := range samples {
		points = append(points, fmt.Sprintf("%.1f,%.1f", x(s), 98-92*measure(s)/top))
		if i == len(steps) || steps[i] > gap {
			run := strings.Join(points, " ")
			c.Line += "M" + run + "h0" // h0 makes a lone sample a dot
			c.Area += fmt.Sprintf("M%sV100H%.1fz", run, x(samples[i+1-len(points)]))
			points = nil
		}
	}
	return c
}
