package text

import "fmt"

// OfError returns an error's message, and "" for nil.
func OfError(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// OfEach returns each item as text.
func OfEach[T fmt.Stringer](items []T) (texts []string) {
	for _, item := range items {
		texts = append(texts, item.String())
	}
	return texts
}
