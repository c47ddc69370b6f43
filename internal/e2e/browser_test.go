package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// browser is one tab of Chromium, driven by the DevTools protocol over pipes.
type browser struct {
	t        *testing.T
	commands *os.File
	replies  *bufio.Reader
	session  string
	lastID   int
	// Problems are the page's uncaught exceptions, and what its content security policy refused.
	problems []string
}

type object = map[string]any

func startBrowser(t *testing.T) *browser {
	cmd := exec.Command(servers.Need(t, "chromium"), "--headless", "--remote-debugging-pipe", "--user-data-dir="+servers.Dir(t), "--hide-scrollbars",
		"--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox")
	}
	theirIn, commands, err := os.Pipe()
	require.NoError(t, err)
	replies, theirOut, err := os.Pipe()
	require.NoError(t, err)
	require.NoError(t, replies.SetReadDeadline(time.Now().Add(5*time.Minute)))
	cmd.ExtraFiles = []*os.File{theirIn, theirOut}
	servers.Start(t, cmd)
	theirIn.Close()
	theirOut.Close()
	b := &browser{t: t, commands: commands, replies: bufio.NewReader(replies)}
	target := b.call("Target.createTarget", object{"url": "about:blank"})["targetId"]
	b.session = b.call("Target.attachToTarget", object{"targetId": target, "flatten": true})["sessionId"].(string)
	b.call("Runtime.enable", object{})
	b.call("Log.enable", object{})
	t.Cleanup(func() {
		assert.Empty(t, b.problems)
		if t.Failed() {
			t.Logf("the page shows:\n%v", b.evaluate("document.body.innerText"))
		}
	})
	return b
}

func (b *browser) call(method string, params object) object {
	b.t.Helper()
	b.lastID++
	command := object{"id": b.lastID, "method": method, "params": params}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	text, _ := json.Marshal(command)
	_, err := b.commands.Write(append(text, 0))
	require.NoError(b.t, err)
	for {
		text, err := b.replies.ReadBytes(0)
		require.NoError(b.t, err)
		var reply struct {
			ID            int
			Method        string
			Result, Error object
			Params        struct{ Entry struct{ Source string } }
		}
		require.NoError(b.t, json.Unmarshal(text[:len(text)-1], &reply))
		if reply.Method == "Runtime.exceptionThrown" || reply.Params.Entry.Source == "security" {
			b.problems = append(b.problems, string(text))
		} else if reply.ID == b.lastID {
			require.Nil(b.t, reply.Error, method)
			return reply.Result
		}
	}
}

func (b *browser) evaluate(script string) any {
	b.t.Helper()
	return b.call("Runtime.evaluate", object{"expression": script, "returnByValue": true, "awaitPromise": true})["result"].(object)["value"]
}

func (b *browser) await(script string) {
	b.t.Helper()
	servers.Until(b.t, script, func() bool { return b.evaluate(script) == true })
}

// open loads a page, and waits until it has replaced the last one.
func (b *browser) open(url string) {
	b.t.Helper()
	b.evaluate("window.replaced = true")
	b.call("Page.navigate", object{"url": url})
	b.await(`!window.replaced && document.readyState === "complete"`)
}

// textOf is a script for the visible text of all that matches a selector, with each
// run of white space as one space.
func textOf(selector string) string {
	return fmt.Sprintf(`[...document.querySelectorAll(%q)].filter((e) => e.checkVisibility()).map((e) => e.innerText ?? e.textContent).join(" ").replace(/\s+/g, " ").trim()`, selector)
}

func (b *browser) text(selector string) string {
	b.t.Helper()
	text, _ := b.evaluate(textOf(selector)).(string)
	return text
}

// sees waits until all of these texts are there at once.
func (b *browser) sees(selector string, texts ...string) {
	b.t.Helper()
	list, _ := json.Marshal(texts)
	b.await(fmt.Sprintf("%s.every((text) => %s.includes(text))", list, textOf(selector)))
}

// reads waits until the whole text is this.
func (b *browser) reads(selector, text string) {
	b.t.Helper()
	b.await(fmt.Sprintf("%s === %q", textOf(selector), text))
}

// has waits until n elements match.
func (b *browser) has(n int, selector string) {
	b.t.Helper()
	b.await(fmt.Sprintf("document.querySelectorAll(%q).length === %d", selector, n))
}

// aim scrolls to an element and returns its centre. A live page may move before the
// click comes, so one that would land elsewhere is stopped, and leaves window.hit false.
func (b *browser) aim(selector string) object {
	b.t.Helper()
	b.await(fmt.Sprintf("document.querySelector(%q)?.checkVisibility()", selector))
	return b.evaluate(fmt.Sprintf(`{
		const selector = %q, target = document.querySelector(selector);
		target.scrollIntoView({block: "nearest"});
		window.hit = undefined;
		window.onAim ??= (event) => {
			if (!window.aimedAt) return;
			window.hit = !!event.target.closest(window.aimedAt);
			window.aimedAt = "";
			if (!window.hit) { event.preventDefault(); event.stopPropagation(); }
		};
		window.aimedAt = selector;
		addEventListener("click", window.onAim, true);
		const {x, y, width, height} = target.getBoundingClientRect();
		({x: x + width / 2, y: y + height / 2});
	}`, selector)).(object)
}

func (b *browser) mouse(action string, at object, clicks int) {
	b.call("Input.dispatchMouseEvent", object{"type": action, "x": at["x"], "y": at["y"], "button": "left", "clickCount": clicks})
}

// strike aims at an element until a gesture clicks it.
func (b *browser) strike(selector string, gesture func(at object)) {
	b.t.Helper()
	servers.Until(b.t, selector+" is clicked", func() bool {
		gesture(b.aim(selector))
		b.await("window.hit !== undefined")
		return b.evaluate("window.hit") == true
	})
}

// clickNumber is the nth click in a quick series: 2 ends a double click.
func (b *browser) clickNumber(n int, selector string) {
	b.t.Helper()
	b.strike(selector, func(at object) {
		b.mouse("mousePressed", at, n)
		b.mouse("mouseReleased", at, n)
	})
}

func (b *browser) click(selector string) {
	b.t.Helper()
	b.clickNumber(1, selector)
}

func (b *browser) tap(selector string) {
	b.t.Helper()
	b.strike(selector, func(at object) {
		b.call("Input.dispatchTouchEvent", object{"type": "touchStart", "touchPoints": []object{at}})
		b.call("Input.dispatchTouchEvent", object{"type": "touchEnd", "touchPoints": []object{}})
	})
}

// fill types over what a box has.
func (b *browser) fill(selector, text string) {
	b.evaluate(fmt.Sprintf("{ const box = document.querySelector(%q); box.focus(); box.select() }", selector))
	b.call("Input.insertText", object{"text": text})
}

// choose picks an option of a list. Its menu is the system's, which the protocol does not reach.
func (b *browser) choose(selector, value string) {
	b.evaluate(fmt.Sprintf(`{ const list = document.querySelector(%q); list.value = %q; list.dispatchEvent(new Event("input", {bubbles: true})) }`, selector, value))
}

// keyCodes are the keys that press knows.
var keyCodes = map[string]int{"Tab": 9, "Enter": 13, "Escape": 27, "ArrowLeft": 37}

func (b *browser) press(key string) {
	code := keyCodes[key]
	event := object{"type": "keyDown", "key": key, "windowsVirtualKeyCode": code}
	if key == "Enter" {
		event["text"] = "\r"
	}
	b.call("Input.dispatchKeyEvent", event)
	b.call("Input.dispatchKeyEvent", object{"type": "keyUp", "key": key, "windowsVirtualKeyCode": code})
}

// tabTo presses Tab until an element has the focus.
func (b *browser) tabTo(selector string) {
	b.t.Helper()
	for range 80 {
		b.press("Tab")
		if b.evaluate(fmt.Sprintf("document.activeElement.matches(%q)", selector)) == true {
			return
		}
	}
	b.t.Fatalf("the keyboard does not reach %s", selector)
}

func (b *browser) emulate(width, height int, scheme string) {
	b.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600})
	b.call("Emulation.setTouchEmulationEnabled", object{"enabled": width < 600})
	b.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}})
}
