// The small pieces that the panels share.

import { element, onPress } from "./dom.js";

// prose shows the `code` in a sentence as code.
export const prose = (text = "") => text.split("`").map((part, i) => (i % 2 ? element("code", "", part) : part));

// bar is a share from 0 to 1. The figure stands beside it, so a screen reader skips it.
export const bar = (share, color = "") =>
  element("progress", { class: color, value: share > 0 ? Math.max(0.01, share) : 0, "aria-hidden": true });

export const pill = (tone, text) => element("span", `pill ${tone}`, text);

// row puts a label on the left, and a value on the right.
export const row = (label, value) => element("div", "row", element("span", "", label), element("b", "", value));

export const note = (...children) => element("small", "note", children);

export const emptyRow = (columns, text) => element("tr", "", element("td", { class: "empty", colspan: columns }, text));

export const figure = (text, className = "") => element("td", `figure ${className}`, text);

// facts lists the values that are known, each under its name.
export function facts(named) {
  const known = Object.entries(named).filter(([, value]) => value);
  return element("dl", "", known.map(([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value))));
}

// fix shows a line for the Caddyfile or the shell.
export const fix = (line) =>
  line && element("div", "fix", element("code", "", line), element("button", { class: "link", "data-copy": line, "aria-label": `Copy ${line}` }));

// explanation says why something goes to the origin, and what would change that.
export const explanation = ({ meaning, remedy, fix: line }) => [note(prose(meaning), " ", prose(remedy)), fix(line)];

onPress("copy", async (line, button) => {
  try {
    await navigator.clipboard.writeText(line);
    button.classList.add("copied");
    setTimeout(() => button.classList.remove("copied"), 1500);
  } catch {
    getSelection().selectAllChildren(button.previousSibling); // the browser refused, so leave it to the keyboard
  }
});
