// Each origin's latency, limit and queue, and who was held back from it.

import { $, element, show } from "./dom.js";
import { count, latency, whole } from "./format.js";
import { facts, note, pill, row } from "./parts.js";

const listed = 3; // Caddy puts the worst off first
const groupsListed = 3;

function heldBack(origin) {
  const groups = Object.entries({ Client: origin.shed_clients, Shape: origin.shed_shapes, Site: origin.shed_sites })
    .flatMap(([kind, some = []]) => some.slice(0, groupsListed).map(({ name, shed }) =>
      row([element("small", "kind", kind), element("code", "", name)], whole(shed))));
  return groups.length > 0 && element("div", "held", note(origin.overloaded ? "Being held back" : "Held back in the last overload"), groups);
}

function originItem(origin) {
  return element("li", "",
    row(origin.name, origin.down ? pill("bad", "Down") : origin.overloaded && pill("warn", "Overloaded")),
    facts({
      Latency: origin.latency ? latency(origin.latency.median * 1000) : "–",
      "In flight": whole(origin.in_flight),
      Limit: origin.limit ? whole(origin.limit) : "None",
      Queued: whole(origin.queued),
    }),
    note(`${count(origin.requests, "request")}, ${whole(origin.errors)} failed, ${whole(origin.shed)} shed`),
    heldBack(origin));
}

export function showOrigins({ origins, origin_count }) {
  const items = origins.slice(0, listed).map(originItem);
  show($("origins"), items.length ? items : element("li", "empty", "No upstream has a limit."));
  show($("origin-count"), origin_count > listed && `the ${listed} worst off of ${whole(origin_count)}`);
}
