// What is stored for one URL, and who goes to the origin for it all the same.

import { get, latest } from "./api.js";
import { $, element, onPress, show } from "./dom.js";
import { bytes, count, period, whole } from "./format.js";
import { explanation, facts, note, pill } from "./parts.js";
import { withoutScheme } from "./url.js";

const result = $("inspection");
let inspected = "";
let awaited = 0; // answers that the user waits for, which a refresh must not overtake

export const freshness = (variant) => (variant.fresh ? `Fresh for ${period(variant.ttl)}` : `Stale for ${period(-variant.ttl)}`);

const variantFacts = (v) => facts({
  Status: `${v.status} over ${v.scheme}`,
  Freshness: freshness(v),
  Age: period(v.age),
  Lifetime: `${period(v.lifetime)}, from ${v.lifetime_source}`,
  Visitors: v.per_user ? "One user" : v.credentialed ? "With credentials" : "Anonymous",
  Variant: v.selected_by,
  Body: `${bytes(v.size)}, as ${v.encodings?.join(", ") ?? "sent"}`,
  Hits: whole(v.hits),
  Tier: v.tiers.join(", "),
  Tags: v.tags?.join(" "),
});

// hiddenParameters names those to which a list may have given the value "hidden" in place
// of a secret. Caddy knows nothing of such a URL, though it may have the real one.
function hiddenParameters({ url, variants, not_stored }) {
  if (variants.length > 0 || not_stored) return [];
  return [...new URLSearchParams(url.match(/\?.*/)?.[0])].filter(([, value]) => value === "hidden").map(([name]) => name);
}

const hiddenNote = (names) =>
  `Lists hide a value that may be a secret. To inspect this page, type the real value of ${names.join(" and ")} in place of “hidden”. If that is the real value, nothing is stored.`;

function verdict({ variants, missed_by }) {
  if (variants.length === 0) return pill("warn", "Not stored");
  if (missed_by?.length) return pill("warn", "Stored, but some visitors miss it");
  return variants.some((v) => v.fresh) ? pill("good", "Stored") : pill("warn", "Stale");
}

const reasonBlock = (title, reason) => element("div", "reason", element("b", "", title), " ", element("span", "tag", reason.name), explanation(reason));

function showInspection(inspection, url, { fillBox } = {}) {
  const { display, variants, not_stored, missed_by = [] } = inspection;
  const name = withoutScheme(display);
  const hidden = hiddenParameters(inspection);
  const remark = hidden.length > 0 ? hiddenNote(hidden) : inspection.note;
  if (fillBox && $("inspect-url").value === url) $("inspect-url").value = display;
  show(result,
    element("div", "subject", element("b", "url", name), hidden.length > 0 ? pill("plain", "Value hidden") : verdict(inspection),
      variants.length > 0 && element("button", { class: "link bad", "data-purge": url, "data-name": name }, "Purge this page")),
    not_stored && reasonBlock("Why not", not_stored),
    missed_by.map((reason) => reasonBlock(`${count(reason.count, "request")} went to the origin`, reason)),
    variants.map(variantFacts),
    remark && note(remark));
}

const ask = latest(
  (url) => (url ? get("entry", { url }) : null),
  (inspection, ...how) => (inspection ? showInspection(inspection, ...how) : show(result)),
  (error) => show(result, element("p", "error bad", error.message)));

async function inspect(url, options) {
  inspected = url;
  result.ariaLive = "polite";
  awaited++;
  await ask(url, options).finally(() => awaited--);
}

export async function refreshInspection() {
  if (!inspected || awaited > 0) return;
  result.ariaLive = "off"; // or each second of its age would be read out
  await ask(inspected);
}

$("inspect").onsubmit = (event) => {
  event.preventDefault();
  inspect($("inspect-url").value);
};
$("inspect-url").oninput = ({ target }) => {
  if (target.value === "" || result.querySelector(".error")) inspect("");
};
onPress("inspect", async (url) => {
  $("inspect-url").value = url;
  await inspect(url, { fillBox: true });
  // The box is not given the focus, since a phone would cover the answer with its keyboard.
  result.focus({ preventScroll: true });
  $("inspect-card").scrollIntoView({ block: "nearest" });
});
