package scenario

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/config"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rules"
)

// manual returns the text of each page by its path.
func manual(t *testing.T) map[string]string {
	t.Chdir("../..")
	top, _ := filepath.Glob("*.md")
	docs, _ := filepath.Glob("docs/*.md")
	pages := map[string]string{}
	for _, path := range append(top, docs...) {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		pages[filepath.ToSlash(path)] = strings.ReplaceAll(string(text), "\r\n", "\n")
	}
	return pages
}

func TestEveryCaddyfileInTheDocsIsValid(t *testing.T) {
	t.Setenv("REDIS_URL", "redis://localhost")
	t.Setenv("PURGE_TOKEN", "secret")
	pages := manual(t)
	example, err := os.ReadFile("Caddyfile.example")
	require.NoError(t, err)
	caddyfiles := []string{string(example)}
	for _, text := range pages {
		for _, block := range regexp.MustCompile("(?s)```caddyfile\n(.*?)```").FindAllStringSubmatch(text, -1) {
			caddyfiles = append(caddyfiles, block[1])
		}
	}
	require.Greater(t, len(caddyfiles), 15)
	for _, caddyfile := range caddyfiles {
		if strings.HasPrefix(caddyfile, "cache {") {
			caddyfile = "example.com {\n" + caddyfile + "}"
		}
		adapted, err := rig.Adapt(caddyfile)
		require.NoError(t, err, caddyfile)
		assert.NoError(t, validate(adapted), caddyfile)
	}
}

func TestEveryOptionIsDocumentedOnce(t *testing.T) {
	pages := manual(t)
	for block, page := range map[string]string{"%s": "configuration", "bloom { %s }": "penetration", "purge { %s }": "purging", "store redis redis://a { %s }": "fleet"} {
		_, err := rig.Adapt(rig.Unfold(":80 { cache { " + strings.Replace(block, "%s", "zzzzzzzzzzzz", 1) + " } }\n"))
		require.ErrorContains(t, err, "the options are: ")
		options := regexp.MustCompile(`the options are: (.*), at `).FindStringSubmatch(err.Error())[1]
		text, _, _ := strings.Cut(pages["docs/"+page+".md"], "\n## JSON")
		text, _, _ = strings.Cut(text, "\n## Sources")
		for option := range strings.SplitSeq(options, ", ") {
			rows := map[bool]int{true: 2, false: 1}[option == "store"]
			assert.Equal(t, rows, strings.Count(text, "\n| `"+option+" "), "%s in %s", option, page)
		}
	}
}

func TestDocsShowTheBuiltInLists(t *testing.T) {
	pages := manual(t)
	shows := func(page, text string) {
		assert.True(t, strings.Contains(pages[page], text), "%s lacks %s", page, text)
	}
	for _, name := range config.PresetNames {
		shows("docs/wordpress.md", strings.ReplaceAll(string(config.Preset(name)), "\r\n", "\n"))
	}
	for heading, names := range map[string][]string{
		"Inert request headers": config.InertHeaders, "Third-party cookies": config.ThirdPartyCookies,
		"Consent cookies": config.ConsentCookies, "Tracking parameters": config.TrackingParameters,
	} {
		assert.ElementsMatch(t, names, namesUnder(t, pages["docs/lists.md"], heading), heading)
	}
	for _, name := range namesUnder(t, pages["docs/lists.md"], "Health paths") {
		assert.True(t, rules.IsHealthPath("/"+name), name)
	}
	reasons := "| `detail` | Meaning |\n|---|---|\n"
	for r := outcome.None + 1; r < outcome.ReasonCount; r++ {
		reasons += "| `" + r.String() + "` | " + r.Meaning() + " |\n"
	}
	shows("docs/monitoring.md", reasons+"\n")
}

// namesUnder returns the names in the last column of a section's table.
func namesUnder(t *testing.T, page, heading string) (names []string) {
	_, section, _ := strings.Cut(page, "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, cell := range regexp.MustCompile("(?m)`([^`]+)` \\|$").FindAllStringSubmatch(section, -1) {
		names = append(names, strings.Fields(cell[1])...)
	}
	require.NotEmpty(t, names, heading)
	return names
}

func TestReadmesShowTheFloodFromTheExample(t *testing.T) {
	pages := manual(t)
	example, err := os.ReadFile("Caddyfile.example")
	require.NoError(t, err)
	command := regexp.MustCompile(`port=8080;[^\r\n]*`).FindString(string(example))
	require.NotEmpty(t, command)
	for _, page := range []string{"README.md", "README.zh-CN.md"} {
		assert.Contains(t, pages[page], "\n"+command+"\n", page)
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	pages := manual(t)
	for path, text := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^):#|]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(text, -1) {
			target := filepath.Join(filepath.Dir(path), link[1])
			if link[1] == "" {
				target = path
			}
			assert.FileExists(t, target, path)
			if link[2] != "" {
				assert.Contains(t, anchors(pages[filepath.ToSlash(target)]), link[2], "%s: %s", path, link[0])
			}
		}
	}
}

// anchors returns the names by which a page's headings can be linked to.
func anchors(page string) (names []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(page, -1) {
		names = append(names, strings.ReplaceAll(strings.ToLower(heading[1]), " ", "-"))
	}
	return names
}
