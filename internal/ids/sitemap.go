package ids

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/net/html/charset"
)

// readXML reads the URLs of a sitemap, or returns the sitemaps that an index names.
func (w *sourceWalk) readXML(content io.Reader) (children []string, err error) {
	decoder := xml.NewDecoder(content)
	decoder.Strict = false // a bare "&" in a URL is common
	decoder.CharsetReader = func(label string, input io.Reader) (io.Reader, error) {
		if strings.HasPrefix(strings.ToLower(label), "utf-16") {
			return input, nil // readOne has decoded it, going by its byte order mark
		}
		return charset.NewReaderLabel(label, input)
	}
	var open []string // the names of the elements that the decoder is in
	hasRoot := false
	for {
		token, err := decoder.Token()
		if err == io.EOF && !hasRoot {
			return nil, errors.New("it has no <urlset> or <sitemapindex>, so it is not a sitemap")
		} else if err == io.EOF {
			return children, nil
		} else if err != nil {
			return nil, err
		}
		if _, isEnd := token.(xml.EndElement); isEnd {
			open = open[:len(open)-1]
		}
		element, isStart := token.(xml.StartElement)
		if !isStart {
			continue
		}
		switch name := element.Name.Local; {
		case len(open) == 0 && name != "urlset" && name != "sitemapindex":
			line, _ := decoder.InputPos()
			return nil, fmt.Errorf("line %d has <%s> where <urlset> or <sitemapindex> belongs, so it is not a sitemap", line, name)
		case len(open) > 16:
			return nil, errors.New("its elements nest more than 16 deep")
		case len(open) != 2 || name != "loc": // deeper ones are images and videos
			open, hasRoot = append(open, name), true
			continue
		}
		var loc string
		if err := decoder.DecodeElement(&loc, &element); err != nil {
			return nil, err
		}
		loc = strings.TrimSpace(loc)
		if loc == "" {
			continue
		}
		if open[0] == "sitemapindex" {
			children = append(children, loc)
		} else if err := w.item([]byte(loc), nil); err != nil {
			return nil, err
		}
	}
}
