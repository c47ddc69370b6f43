// Keeps the panels up to date. Each panel is a module of its own.

import { Failure, get } from "./api.js";
import { refreshCheck } from "./check.js";
import { answered, connection, failed, isLive } from "./connection.js";
import { $ } from "./dom.js";
import { refreshEntries } from "./entries.js";
import * as history from "./history.js";
import { refreshInspection } from "./inspect.js";
import { showOrigins } from "./origins.js";
import { clearProblems, showProblems } from "./problems.js";
import { reviewPurge } from "./purge.js";
import { showSites, sitesQuery } from "./sites.js";
import { showStores } from "./stores.js";
import { clearTiles, showTiles } from "./tiles.js";
import { range, showTimeline } from "./timeline.js";
import { showTraffic } from "./traffic.js";
import { refreshUncached } from "./uncached.js";
import { chosen, view } from "./view.js";

// repeat runs a job again and again with a pause between, and returns a function that
// cuts the pause short. Runs never overlap, so a slow Caddy is not asked more often.
// A hidden tab asks nothing, because Caddy logs each request to its admin API.
function repeat(job, pause) {
  let wake;
  (async () => {
    for (;;) {
      const { promise, resolve } = Promise.withResolvers();
      wake = resolve;
      if (!document.hidden) await job().catch(reportError);
      const timer = setTimeout(resolve, pause);
      await promise;
      clearTimeout(timer);
    }
  })();
  return () => wake();
}

// siteStats is empty for a site that Caddy does not know, as after a restart.
async function siteStats(site) {
  try {
    return await get("stats", { site, top: 1 });
  } catch (error) {
    if (error instanceof Failure && error.cause === "no-cache") return {};
    throw error;
  }
}

async function refreshFigures() {
  try {
    const asked = performance.now();
    const stats = await get("stats", sitesQuery());
    if (!stats.started) throw new Error("Caddy is older than this dashboard");
    const site = chosen("site");
    const [traffic] = await Promise.all([site ? siteStats(site) : stats, ...[...new Set(["second", range().step])].map(history.update)]);
    showTiles(stats);
    showProblems(stats);
    showSites(stats);
    showOrigins(stats);
    showStores(stats.stores);
    showTraffic(traffic);
    reviewPurge(stats, asked);
    answered();
  } catch (error) {
    clearTiles();
    failed(error);
  }
  showTimeline();
}

async function refreshLists() {
  if (isLive()) await Promise.all([refreshUncached(), refreshInspection(), refreshEntries(), refreshCheck()]);
}

const wakeFigures = repeat(refreshFigures, 1000);
const wakeLists = repeat(refreshLists, 2000);

for (const choice of ["range", "site", "sort"]) view.addEventListener(choice, wakeFigures);
$("site-search").oninput = wakeFigures;
document.onvisibilitychange = wakeFigures;
connection.addEventListener("back", wakeLists);
connection.addEventListener("lost", () => {
  clearTiles();
  clearProblems();
});
