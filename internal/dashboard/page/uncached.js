// The pages that cost the origin most, each with why and what mends it.

import { get, latest } from "./api.js";
import { $, element, show, steady } from "./dom.js";
import { clock, latency, period, unix, whole } from "./format.js";
import { emptyRow, explanation, figure } from "./parts.js";
import { inspectButtons } from "./url.js";
import { chosen, view } from "./view.js";

const [few, many] = [5, 50];

const inPlace = steady($("uncached"), (page) => `${page.method} ${page.display} ${page.reason}`);
let limit = few;

function showUncached({ pages: costliest, total, since }) {
  const pages = inPlace(costliest);
  const rows = inspectButtons(pages).map((button, i) => {
    const { method, reason, origin_requests, origin_seconds: spent } = pages[i];
    return [
      element("tr", "",
        element("td", "", method !== "GET" && element("b", "", `${method} `), button, " ", element("span", "tag", reason)),
        figure(whole(origin_requests)),
        figure(spent < 120 ? latency(spent * 1000) : period(spent))),
      element("tr", "why", element("td", { colspan: 3 }, explanation(pages[i]))),
    ];
  });
  show($("uncached"), rows.length ? rows : emptyRow(3, "No page has been left uncached."));
  const today = new Date(since).toDateString() === new Date().toDateString();
  show($("uncached-count"), `${total > pages.length ? `${pages.length} of ${whole(total)}, ` : ""}since ${today ? clock(unix(since), "short") : "the last reload"}`);
  $("uncached-more").hidden = total <= few;
  show($("uncached-more"), limit === few ? "Show more" : "Show fewer");
}

export const refreshUncached = latest(
  () => get("uncached", { site: chosen("site"), limit }),
  showUncached,
  (error) => show($("uncached"), emptyRow(3, error.message)));

$("uncached-more").onclick = () => {
  limit = limit === few ? many : few;
  refreshUncached();
};
view.addEventListener("site", () => refreshUncached());
