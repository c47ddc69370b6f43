package config

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/dustin/go-humanize"
)

// Forever stands for a period without end. Sums of a few stay in range.
const Forever = 50 * 365 * 24 * time.Hour

// Value is a duration, size or number as written, such as "90s" or "256MB".
// In JSON it may be a number; for a duration that is nanoseconds, as elsewhere
// in Caddy.
type Value string

// jsonNumber marks a Value that was a JSON number, and so needs no unit.
const jsonNumber = "\x00"

// UnmarshalJSON implements json.Unmarshaler.
func (v *Value) UnmarshalJSON(data []byte) error {
	var number json.Number
	if data[0] != '"' && json.Unmarshal(data, &number) == nil && number != "" {
		*v = Value(number + jsonNumber)
		return nil
	}
	return json.Unmarshal(data, (*string)(v))
}

func (v Value) String() string { return strings.TrimSuffix(string(v), jsonNumber) }

// checker parses values and keeps the first error.
type checker struct{ err error }

func (c *checker) failf(option, format string, args ...any) {
	if c.err == nil {
		c.err = fmt.Errorf("%s: %s", option, fmt.Sprintf(format, args...))
	}
}

// duration accepts zero, and the given word, if any, for the given meaning.
func (c *checker) duration(option string, v Value, fallback time.Duration, word string, meaning time.Duration) time.Duration {
	switch string(v) {
	case "":
		return fallback
	case word:
		return meaning
	}
	d, err := caddy.ParseDuration(strings.Replace(string(v), jsonNumber, "ns", 1))
	if err != nil || d < 0 {
		fix := "write a number and a unit, such as 90s, 1h or 7d"
		if n, err := strconv.ParseUint(v.String(), 10, 32); err == nil {
			fix = fmt.Sprintf("add a unit, such as %ds", n)
		} else if word != "" {
			fix += ", or " + word
		}
		c.failf(option, "%q is not a duration; %s", v.String(), fix)
	} else if d > 0 && d < time.Millisecond && strings.HasSuffix(string(v), jsonNumber) {
		c.failf(option, "the number %s means nanoseconds; write a string with a unit, such as \"%[1]ss\"", v.String())
	}
	return min(d, Forever)
}

func (c *checker) period(option string, v Value, fallback time.Duration) time.Duration {
	return c.duration(option, v, fallback, "", 0)
}

func (c *checker) positivePeriod(option string, v Value, fallback time.Duration) time.Duration {
	d := c.period(option, v, fallback)
	if d < time.Millisecond {
		c.failf(option, "%q is too short; write at least 1ms, such as %v", v.String(), fallback)
	}
	return d
}

func (c *checker) size(option string, v Value, fallback, least, most int64) int64 {
	if v == "" {
		return fallback
	}
	n, err := humanize.ParseBytes(v.String())
	if err != nil {
		c.failf(option, "%q is not a size; write a number and a unit, such as 256MB or 1GiB", v.String())
	} else if n < uint64(least) || n > uint64(most) {
		c.failf(option, "%q is out of range; write a size from %s to %s, with its unit",
			v.String(), humanize.Bytes(uint64(least)), humanize.Bytes(uint64(most)))
	}
	return int64(n)
}

func (c *checker) count(option string, v Value, fallback, least, most int) int {
	if v == "" {
		return fallback
	}
	n, err := strconv.Atoi(v.String())
	if err != nil || n < least || n > most {
		c.failf(option, "%q is not allowed; write a whole number from %d to %d", v.String(), least, most)
	}
	return n
}

func (c *checker) number(option string, v Value, fallback, least, most float64) float64 {
	if v == "" {
		return fallback
	}
	n, err := strconv.ParseFloat(v.String(), 64)
	if inRange := n >= least && n <= most; err != nil || !inRange {
		c.failf(option, "%q is not allowed; write a number from %v to %v", v.String(), least, most)
	}
	return n
}

func (c *checker) regexp(option, pattern string) *regexp.Regexp {
	if pattern == "" {
		return nil
	}
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		c.failf(option, "%v; write a regular expression in Go's syntax, such as ^[0-9]+$", err)
	}
	return compiled
}

// secret fills in {env.*} and {file.*}. Its errors never show the result.
func (c *checker) secret(option, text string) string {
	filled, err := caddy.NewReplacer().ReplaceOrErr(text, true, false)
	if err != nil {
		c.failf(option, "%v; set it before starting Caddy", err)
	}
	return strings.TrimSpace(filled)
}

func (c *checker) oneOf(option, value string, allowed ...string) {
	c.failf(option, "%q is not allowed;%s write one of: %s", value, didYouMean(value, allowed), strings.Join(allowed, ", "))
}

func enabled(value *bool, fallback bool) bool {
	if value == nil {
		return fallback
	}
	return *value
}
