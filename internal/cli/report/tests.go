package report

import (
	"cmp"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/internal/support/redact"
	"github.com/policy-registrar/registrar/policy"
)

// WriteTestsAsJUnit writes JUnit XML with a test case for each result.
func WriteTestsAsJUnit(w io.Writer, results []policy.TestResult) error {
	seconds := func(d time.Duration) string { return strconv.FormatFloat(d.Seconds(), 'f', 3, 64) }
	suite := junitSuite{Name: "registrar", Tests: len(results)}
	var total time.Duration
	for _, r := range results {
		c := junitCase{
			Name: redact.Text(r.Name), Class: cmp.Or(r.File, "registrar"), File: r.File, Line: r.Line,
			Time: seconds(r.Took), Output: redact.Text(r.Output),
		}
		if r.Skipped {
			c.Skipped = &struct{}{}
			suite.Skipped++
		} else if !r.Passed {
			detail := cmp.Or(redact.Text(r.Detail), "the test failed")
			first, _, _ := strings.Cut(detail, "\n")
			c.Failure = &junitFault{Message: first, Text: detail}
			suite.Failures++
		}
		total += r.Took
		suite.Cases = append(suite.Cases, c)
	}
	suite.Time = seconds(total)
	return suite.write(w)
}
