// Words for the events of the history, and the list of them beside the chart.

import { $, element, show } from "./dom.js";
import { clock, count, period, whole } from "./format.js";
import { note } from "./parts.js";

const kinds = {
  start: { label: "Caddy started", sign: "S", tone: "plain" },
  reload: { label: "Config reloaded", sign: "R", tone: "plain" },
  purge: { label: "Purge", sign: "P", tone: "info" },
  pause: { label: "Caddy frozen", sign: "F", tone: "bad" },
  overload: { label: "Origin overloaded", sign: "O", tone: "warn" },
  origin_down: { label: "Origin down", sign: "!", tone: "bad" },
  redis_down: { label: "Redis down", sign: "!", tone: "bad" },
  disk_down: { label: "Disk off", sign: "!", tone: "bad" },
};

const listed = 20; // of each kind, so that a stream of purges hides no outage

export const kindOf = (event) => kinds[event.kind] ?? { label: event.kind, sign: "?", tone: "plain" };

// Caddy makes one event of purges that come close together, and keeps the detail of the first.
const isBatch = (event) => event.kind === "purge" && event.count > 1;

function headline(event) {
  if (isBatch(event)) return count(event.count, "purge");
  const length = event.ongoing ? ", still" : event.end ? ` for ${period(event.end - event.time)}` : "";
  return kindOf(event).label + length + (event.count > 1 ? ` × ${whole(event.count)}` : "");
}

const details = (event) => [isBatch(event) && "the first", event.subject, event.detail].filter(Boolean).join(": ");

export const describe = (event) => [headline(event), details(event)].filter(Boolean).join(", ");

export function showEvents(events) {
  const latest = new Set(Map.groupBy(events, (event) => event.kind).values().flatMap((some) => some.slice(-listed)));
  const items = events.filter((event) => latest.has(event)).toReversed().map((event) => element("li", "",
    element("span", { class: `sign ${kindOf(event).tone}`, "aria-hidden": true }, kindOf(event).sign),
    element("div", "", headline(event), details(event) && note(details(event))),
    element("small", "", clock(event.time))));
  show($("events"), items.length ? items : element("li", "empty", "No purge, reload, outage or overload."));
}
