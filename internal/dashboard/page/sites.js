// The table of sites. Choosing one narrows the lists of pages to it.

import { $, element, onPress, show, steady } from "./dom.js";
import { compact, count, latency, percent, unix, whole } from "./format.js";
import { bar, emptyRow, figure } from "./parts.js";
import { keptShare } from "./tiles.js";
import { choose, chosen, view } from "./view.js";

const listed = 8;
const otherHosts = "(other)"; // Caddy's row for the hosts past its bound
const poorShare = 0.5;
const recentSeconds = 60;
const recentLeast = 10; // requests, below which a share says little

const inPlace = steady($("sites"), (site) => site.host);
let samples = [];

// sitesQuery has Caddy pick the rows, since there may be thousands.
export const sitesQuery = () => ({ top: listed, sort: chosen("sort") || "origin_requests", match: $("site-search").value.trim().toLowerCase() });

const short = (n) => (n < 100_000 ? whole(n) : compact(n));

// recentShare is what a site has kept from the origin in the last minute, as far as this
// page has seen it. After weeks of running, a fault or a fix hardly moves the total.
function recentShare({ host, requests, origin_requests }) {
  const before = samples.find((sample) => sample.sites.has(host)).sites.get(host);
  const recent = { requests: requests - before.requests, origin_requests: origin_requests - before.origin_requests };
  return recent.requests < recentLeast ? NaN : keptShare(recent);
}

function remember({ time, started, sites }) {
  samples = samples.filter((sample) => sample.started === started && sample.time >= unix(time) - recentSeconds);
  samples.push({ time: unix(time), started, sites: new Map(sites.map((site) => [site.host, site])) });
}

function siteRow(site) {
  const share = keptShare(site), recent = recentShare(site);
  const name = site.host === otherHosts
    ? "Other hosts"
    : element("button", { class: "link url", "data-site": site.host, "aria-pressed": site.host === chosen("site") }, site.host);
  return element("tr", "",
    element("td", "", name, share < poorShare && site.reason && [" ", element("span", "tag", site.reason)]),
    element("td", "share", element("div", "", bar(share, share < poorShare ? "miss" : "hit"), element("b", share < poorShare ? "warn" : "", percent(share)))),
    figure(short(site.requests), "optional"),
    figure(short(site.origin_requests)),
    figure(short(site.origin_errors), site.origin_errors ? "optional bad" : "optional"),
    figure(site.latency ? latency(site.latency.median * 1000) : "–", "extra"),
    figure(percent(recent), recent < poorShare ? "optional warn" : "optional"));
}

export function showSites(stats) {
  const { sites, site_count } = stats;
  remember(stats);
  const { match, sort } = sitesQuery();
  const rows = inPlace(sites).map(siteRow);
  show($("sites"), rows.length ? rows : emptyRow(7, match ? `No site has “${match}” in its name.` : "No requests yet."));
  show($("site-count"), rows.length < site_count ? `${whole(rows.length)} of ${count(site_count, "site")}, since start` : "since start");
  $("site-search").hidden = site_count <= listed && !match;
  for (const button of document.querySelectorAll("[data-sort]")) button.parentNode.ariaSort = button.dataset.sort === sort ? "descending" : null;
}

function showScope() {
  show($("scope"), chosen("site") || "all sites");
  $("all-sites").hidden = !chosen("site");
}

onPress("sort", (column) => choose("sort", column));
onPress("site", (host) => {
  choose("site", host === chosen("site") ? "" : host);
  $("pages-heading").focus({ preventScroll: true });
  $("pages-heading").scrollIntoView({ block: "nearest" });
});
view.addEventListener("site", showScope);
showScope();
