// What is wrong right now. Each line goes when its cause does.

import { $, element, show } from "./dom.js";
import { count, percent, whole } from "./format.js";
import * as history from "./history.js";
import { fix, prose } from "./parts.js";

const listed = 3; // of each kind

// The origin counts as failing when, of at least `least` requests in `seconds`, `share` fail.
const failing = { seconds: 30, least: 5, share: 0.1 };

const problem = (tone, title, detail, line) =>
  element("li", `notice ${tone}`, element("p", "", element("b", "", `${title}. `), detail), fix(line));

function originProblems(origins) {
  const down = origins.filter((o) => o.down);
  const recent = history.total(history.lately(failing.seconds));
  const share = recent.origin_errors / recent.origin_requests;
  return [
    down.map((o) => problem("bad", `The origin ${o.name} is down`, "Visitors get stale pages where there are any, and errors elsewhere.")),
    down.length === 0 && recent.origin_requests >= failing.least && share >= failing.share
      ? [problem("warn", "The origin is failing", `${percent(share)} of its requests in the last ${failing.seconds} s got no answer, a 5xx or a 429.`)]
      : [],
    origins.filter((o) => o.overloaded).map((o) =>
      problem("warn", `The origin ${o.name} is overloaded`, `Its queue has ${count(o.queued, "request")}, and modest clients go first.`)),
  ];
}

function storeProblems(stores) {
  const off = (tier) => stores.map((s) => s[tier]).filter((t) => t && !t.up);
  return [
    off("redis").map((r) => problem("bad", "Redis is down", `${r.address}: ${r.cause ?? "connecting"}. Until it returns, this node caches by itself, and its purges do not reach the others.`)),
    off("disk").map((d) => problem("bad", "The disk takes no entries", `${d.directory}: ${d.cause}.`)),
  ];
}

function bloomProblems(guards) {
  const where = (guard) => guard.site || guard.cache;
  const meanwhile = (guard) => (guard.loaded ? `The guard goes on with its ${count(guard.ids, "id")}` : "Every id passes");
  return [
    guards.filter((g) => g.error).map((g) =>
      problem("bad", `A Bloom source of ${where(g)} failed to load`, `${g.error}. ${meanwhile(g)} until the source is mended and read again.`, "caddy cache bloom reload")),
    guards.flatMap((g) => (g.redis_problems ?? []).map((p) =>
      problem("bad", `The Bloom guard of ${where(g)} lets every id pass`, prose(`That is because ${p.cause}.`), p.fix))),
  ];
}

export function showProblems(stats) {
  const kinds = [...originProblems(stats.origins), ...storeProblems(stats.stores), ...bloomProblems(stats.bloom)];
  const hidden = kinds.flatMap((kind) => kind.slice(listed)).length;
  show($("problems"), kinds.map((kind) => kind.slice(0, listed)), hidden > 0 && element("li", "empty", `And at least ${whole(hidden)} more like these.`));
}

export const clearProblems = () => show($("problems"));
