// What became of the requests of the chosen site, or of all: the hottest pages, what each
// defence saved, and why the rest was not cached.

import { $, element, show, steady } from "./dom.js";
import { whole } from "./format.js";
import { bar, emptyRow, figure, note, prose, row } from "./parts.js";
import { inspectButtons } from "./url.js";

const defences = [
  ["fresh", "hit", "Fresh hits", ""],
  ["lock", "hit", "Lock", "one fetch for many"],
  ["stale", "stale", "Stale pages", "beyond the refresh"],
  ["negative", "hit", "Negative cache", "known 404s"],
  ["bloom", "refused", "Bloom guard", "absent ids"],
  ["shed", "refused", "Shed", "got no turn at the origin"],
];

const reasonsListed = 4;

const inPlace = steady($("hottest"), (page) => page.url);

export function showTraffic({ hottest = [], saved = {}, reasons = [] }) {
  const pages = inPlace(hottest);
  const rows = inspectButtons(pages).map((button, i) => element("tr", "", element("td", "", button), figure(whole(pages[i].hits))));
  show($("hottest"), rows.length ? rows : emptyRow(2, "No hits yet."));

  const most = Math.max(1, ...Object.values(saved));
  show($("saved"), defences.map(([key, color, label, hint]) =>
    element("li", "", row([label, element("small", "", ` ${hint}`)], whole(saved[key] ?? 0)), bar(saved[key] / most, color))));

  const items = reasons.slice(0, reasonsListed).map((r) => element("li", "", row(r.name, whole(r.count)), note(prose(r.meaning))));
  show($("reasons"), items.length ? items : element("li", "empty", "Nothing so far."));
}
