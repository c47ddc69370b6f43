// The figures at the top, which are for the whole node.

import { $, show } from "./dom.js";
import { count, latency, percent, rate, sum, tally, whole } from "./format.js";
import * as history from "./history.js";
import { range } from "./timeline.js";

// A rate is over this many seconds, so that a quiet site does not flicker between 0 and 1.
const rateSeconds = 5;

// keptShare is the part of the requests that cost the origin nothing. A refresh behind a
// stale page is a cost, though no visitor waited for it.
export const keptShare = ({ requests, origin_requests }) => (requests ? Math.max(0, 1 - origin_requests / requests) : NaN);

export function showTiles(stats) {
  const { step, seconds, words } = range();
  const recent = history.total(history.lately(2 * rateSeconds).slice(-rateSeconds));
  const perSecond = (n) => (recent.seconds ? rate(n / recent.seconds) : "–");
  const pages = sum(stats.stores.map((s) => s.pages));
  const onDisk = sum(stats.stores.map((s) => s.disk?.entries ?? 0));
  const figures = {
    kept: percent(keptShare(history.total(history.since(step, history.now() - seconds)))),
    "kept-range": `last ${words}`,
    "kept-total": stats.requests ? `${percent(keptShare(stats))} since start` : "No requests yet",
    "request-rate": perSecond(recent.requests),
    "request-total": `${whole(stats.requests)} since start`,
    "origin-rate": perSecond(recent.origin_requests),
    "origin-total": `${whole(stats.origin_requests)} since start, ${tally(stats.origin_errors, "failed")}`,
    latency: stats.latency ? latency(stats.latency.median * 1000) : "–",
    "latency-tail": stats.latency ? `95% within ${latency(stats.latency.p95 * 1000)}` : "No answers yet",
    pages: whole(pages),
    "pages-unit": pages === 1 ? "page" : "pages",
    purges: [onDisk && `${whole(onDisk)} on disk`, count(stats.purges, "purge")].filter(Boolean).join(", "),
  };
  for (const [id, text] of Object.entries(figures)) show($(id), text);
}

// clearTiles keeps old figures from passing for live ones.
export function clearTiles() {
  for (const value of document.querySelectorAll(".tile b")) show(value, "–");
  for (const detail of document.querySelectorAll(".tile small")) show(detail);
}
