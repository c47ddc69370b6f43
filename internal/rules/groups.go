package rules

import (
	"net/http"
	"strings"

	"github.com/dunglas/httpsfv"
)

// The response fields of RFC 9875. They are for every cache on the way, so they
// are passed on.
const (
	GroupsField            = "Cache-Groups"
	GroupInvalidationField = "Cache-Group-Invalidation"
)

// A group's name may have the characters that separate tags.
var groupToTag = strings.NewReplacer(" ", "%20", ",", "%2C")

// Groups returns the cache groups that a field lists, each as a tag.
func Groups(header http.Header, field string) (tags []string) {
	lines := header[field]
	if len(lines) == 0 {
		return nil
	}
	names, wellFormed := stringList(lines)
	if !wellFormed {
		// To ignore a list that lacks its quotes would leave its pages old.
		names = strings.FieldsFunc(strings.Join(lines, ","), func(c rune) bool { return c == '"' || IsTagSeparator(c) })
	}
	for _, name := range names {
		if name != "" {
			tags = append(tags, groupToTag.Replace(name))
		}
	}
	return tags
}

// stringList reads a structured field that is a list of strings.
func stringList(lines []string) (texts []string, ok bool) {
	list, err := httpsfv.UnmarshalList(lines)
	for _, member := range list {
		item, _ := member.(httpsfv.Item)
		text, isString := item.Value.(string)
		if !isString {
			return nil, false
		}
		texts = append(texts, text)
	}
	return texts, err == nil
}
