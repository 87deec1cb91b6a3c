package report

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

var placedMessage = regexp.MustCompile(`^([^\s:][^:]*\.[A-Za-z]+):([0-9]{1,9})(?::[0-9]+)?: (.+)$`)

// Problems splits an error at each line that starts with "file:line: ", so that
// CI can show a fault in a policy or the configuration at its place.
func Problems(err error) []model.Problem {
	var problems []model.Problem
	for text := range strings.SplitSeq(redact.Text(err.Error()), "\n") {
		if match := placedMessage.FindStringSubmatch(text); match != nil {
			line, _ := strconv.Atoi(match[2])
			problems = append(problems, model.Problem{Origin: match[1], Line: line, Message: match[3]})
		} else if len(problems) > 0 && strings.TrimLeft(text, " \t") != text {
			problems[len(problems)-1].Message += "\n" + text
		} else if text != "" {
			problems = append(problems, model.Problem{Message: text})
		}
	}
	return problems
}
