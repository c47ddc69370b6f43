// The list of what is stored.

import { get, latest } from "./api.js";
import { $, element, show } from "./dom.js";
import { bytes, clock, count, whole } from "./format.js";
import { freshness } from "./inspect.js";
import { emptyRow, figure, note } from "./parts.js";
import { inspectButtons } from "./url.js";
import { chosen, view } from "./view.js";

const pageSize = 100, maxRows = 1000;
// One call looks at only part of a large cache, so a rare prefix takes several.
const maxCalls = 50, cheapCalls = 5;

const blank = (prefix) => ({ prefix, entries: [], calls: 0 });

let listing = blank("");
let typed = "";
let underWay = 0, extending = false;

// wanted is the prefix to list. It is within the chosen site, unless it has a host of its own.
function wanted() {
  const hasHost = typed !== "" && !typed.startsWith("/");
  return hasHost || !chosen("site") ? typed : chosen("site") + (typed || "/");
}

// extend returns a listing with a page more.
async function extend(start) {
  let { entries, next, calls } = start;
  let answer;
  underWay++;
  extending ||= start.calls > 0;
  try {
    do {
      answer = await get("entries", { prefix: start.prefix, limit: pageSize, after: next });
      [entries, next, calls] = [[...entries, ...answer.entries], answer.next, calls + 1];
    } while (next && entries.length < start.entries.length + pageSize && calls < start.calls + maxCalls);
  } finally {
    underWay--;
    if (start.calls > 0) extending = false;
  }
  return { prefix: start.prefix, entries, next, calls, remark: answer.note, extended: start.calls > 0 };
}

function entryRow(entry, button) {
  const marks = [entry.status !== 200 && entry.status, entry.selected_by, entry.per_user ? "one user" : entry.credentialed && "with credentials"];
  return element("tr", "",
    element("td", "", button, marks.filter(Boolean).map((mark) => [" ", element("span", "tag", mark)])),
    element("td", entry.fresh ? "state" : "state warn", freshness(entry)),
    element("td", "state extra", entry.tiers.join(", ")),
    figure(bytes(entry.size), "optional"),
    figure(whole(entry.hits), "optional"));
}

// Listing again is worth it only while that is cheap, and takes no rows from the reader.
const isKeptFresh = () => listing.calls <= cheapCalls && !listing.extended;

function showListing(next) {
  listing = next;
  const entries = listing.entries.toSorted((a, b) => a.display.localeCompare(b.display, "en", { numeric: true }));
  const rows = inspectButtons(entries).map((button, i) => entryRow(entries[i], button));
  const none = listing.next ? "None found so far." : listing.prefix ? `Nothing is stored under ${listing.prefix}` : "Nothing is stored yet.";
  show($("entries"), rows.length ? rows : emptyRow(5, none));
  show($("entry-count"), listing.next ? `${whole(rows.length)} so far` : count(rows.length, "response"), !isKeptFresh() && `, as at ${clock(Date.now() / 1000)}`);
  show($("entries-note"), listing.remark && note(listing.remark), listing.next && rows.length >= maxRows && note("Give a longer prefix to see the rest."));
  $("entries-more").hidden = !listing.next || rows.length >= maxRows;
}

function showFailure(error) {
  listing = blank("");
  show($("entries"), emptyRow(5, element("span", "bad", error.message)));
  show($("entry-count"));
  $("entries-more").hidden = true;
}

const list = latest(extend, showListing, showFailure);

export const listEntries = () => list(blank(wanted()));

export async function refreshEntries() {
  if (isKeptFresh() && underWay === 0 && !$("entries").matches(":has(:focus-visible)")) await listEntries();
}

$("list").onsubmit = (event) => {
  event.preventDefault();
  typed = $("list-prefix").value.trim();
  listEntries();
};
$("list-prefix").oninput = ({ target }) => {
  if (target.value === "") $("list").requestSubmit();
};
// More must not overtake itself, or a listing of another prefix.
$("entries-more").onclick = () => {
  if (!extending && listing.prefix === wanted()) list(listing);
};
view.addEventListener("site", listEntries);
