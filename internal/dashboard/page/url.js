// URLs in lists. Caddy gives each as `url`, to ask about, and as `display`, to read.

import { element } from "./dom.js";

export const withoutScheme = (url) => url.replace(/^https?:\/\//i, "");

const kept = 36; // characters at each end of a long URL
const compared = 8; // of those that would look the same

// labels names each URL of a list. A long one loses its middle, except for where it
// differs from one that would look the same.
function labels(urls) {
  const texts = urls.map((url) => [...withoutScheme(url)]);
  const short = texts.map((text) => shorten(text, []));
  const alike = Map.groupBy(texts, (_, i) => short[i]);
  return texts.map((text, i) => {
    const twins = alike.get(short[i]).slice(0, compared);
    return twins.length === 1 ? short[i] : shorten(text, twins.map((twin) => firstDifference(text, twin)));
  });
}

function firstDifference(a, b) {
  const place = a.findIndex((character, i) => character !== b[i]);
  return place < 0 ? a.length : place;
}

function shorten(text, places) {
  if (text.length <= 2 * kept + 8) return text.join("");
  const stays = (i) => i < kept || i >= text.length - kept || places.some((place) => Math.abs(i - place) <= 8);
  return text.map((character, i) => (stays(i) ? character : stays(i - 1) ? "…" : "")).join("");
}

// breakable has a narrow screen wrap a URL at a slash, rather than within a word.
const breakable = (label) => label.split(/(?=\/.)/).map((part, i) => [i > 0 && element("wbr"), part]);

// inspectButtons makes a button for each page of a list.
export function inspectButtons(pages) {
  return labels(pages.map((page) => page.display)).map((label, i) =>
    element("button", { class: "link url", "data-inspect": pages[i].url, title: pages[i].display }, breakable(label)));
}
