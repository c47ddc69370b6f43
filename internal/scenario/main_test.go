package scenario

import (
	"strings"
	"testing"

	"github.com/breakwater-cache/breakwater/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	aMinute = "Cache-Control: max-age=60"
	public  = "Cache-Control: public, max-age=60"
	private = "Cache-Control: private"
	html    = "Content-Type: text/html"
)

// page is text that is worth compressing.
var page = "<html>" + strings.Repeat("All work and no play makes a dull page. ", 200) + "</html>"
