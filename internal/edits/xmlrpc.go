package edits

import (
	"regexp"
	"strings"

	"github.com/breakwater-cache/breakwater/internal/field"
	"github.com/breakwater-cache/breakwater/internal/purge"
)

var (
	xmlrpcCall = regexp.MustCompile(`^\s*(?:<\?xml[^<>]*>\s*)?<methodCall>\s*<methodName>([\w.]+)</methodName>`)
	// A refusal has <fault> in place of <params>.
	xmlrpcResult = regexp.MustCompile(`^\s*(?:<\?xml[^<>]*>\s*)?<methodResponse>\s*<params>`)

	// Each of these needs the right to write, which a subscriber lacks.
	xmlrpcEdit = regexp.MustCompile(`^(?:(?:wp|metaWeblog|blogger)\.(?:edit|delete)(?:Post|Page|Term|Category|Comment|File)|wp\.setOptions|mt\.(?:publishPost|setPostCategories))$`)
	xmlrpcNew  = regexp.MustCompile(`^(?:wp|metaWeblog|blogger)\.new(?:Post|Page)$`)
	// A new post is a draft unless its status or the call's last argument publishes it.
	xmlrpcPublishes = regexp.MustCompile(`>publish<|>\s*(?:1|true)\s*</\w+>\s*</value>\s*</param>\s*</params>`)
)

// judgeXMLRPC is for the blogging calls that WordPress and Typecho both take.
func judgeXMLRPC(q *request) *judge {
	body, whole := field.Peek(q.sent)
	call := xmlrpcCall.FindStringSubmatch(body)
	// Where a call has two names, the server takes the second.
	if call == nil || !whole || strings.Count(body, "methodName") != 2 {
		return nil
	}
	if !xmlrpcEdit.MatchString(call[1]) && (!xmlrpcNew.MatchString(call[1]) || !xmlrpcPublishes.MatchString(body)) {
		return nil
	}
	return &judge{needsBody: true, change: func(r *response) purge.Request { return wholeSiteIf(xmlrpcResult.Match(r.body)) }}
}
