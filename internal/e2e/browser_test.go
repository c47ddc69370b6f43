package e2e

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"testing"
	"time"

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
	// Problems are the page's uncaught exceptions.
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
		}
		require.NoError(b.t, json.Unmarshal(text[:len(text)-1], &reply))
		if reply.Method == "Runtime.exceptionThrown" {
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

func (b *browser) press(key string, code int) {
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
	for range 40 {
		b.press("Tab", 9)
		if b.evaluate("document.activeElement.matches('"+selector+"')") == true {
			return
		}
	}
	b.t.Fatalf("the keyboard does not reach %s", selector)
}

func (b *browser) emulate(width, height int, scheme string) {
	b.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600})
	b.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}})
}
